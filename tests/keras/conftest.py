import pytest


@pytest.fixture(autouse=True)
def keras_home(tmp_path_factory, monkeypatch):
    """One folder for all tests, so that they can share a server. It holds no downloads."""
    home = tmp_path_factory.getbasetemp() / "keras-home"
    home.mkdir(exist_ok=True)
    (home / "keras.json").unlink(missing_ok=True)
    monkeypatch.setenv("KERAS_HOME", str(home))
    monkeypatch.delenv("KERAS_BACKEND", raising=False)
    return home
