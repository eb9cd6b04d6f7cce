"""The script that the project's interpreter runs: it imports tpulint without exposing the packages beside it."""

import sys

if __name__ == "__main__":
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]

    import importlib.util
    import os

    if sys.version_info[:2] < (3, 11):  # noqa: UP036
        sys.exit("it is Python " + sys.version.split()[0] + ", and tpulint needs 3.11 or later")
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    spec = importlib.util.spec_from_file_location("tpulint", os.path.join(package, "__init__.py"))
    assert spec and spec.loader
    sys.modules["tpulint"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["tpulint"])

    from tpulint.worker.server import serve

    serve()
