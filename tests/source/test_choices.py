import pytest

from tpulint.source.choices import settings_of
from tpulint.source.text import SourceText


@pytest.mark.parametrize(
    ("code", "is_on"),
    [
        ("jax.config.update('jax_enable_x64', True)", True),
        ("jax.config.update('jax_enable_x64', val=True)", True),
        ("jax.config.update('jax_enable_x64', val=False)", False),
        ("os.environ['JAX_ENABLE_X64'] = '1'", True),
        ("os.environ['JAX_ENABLE_X64'] = '0'", False),
        ("os.environ.setdefault('JAX_ENABLE_X64', 'False')", False),
        ("with jax.enable_x64(): pass", True),
        ("with jax.enable_x64(False): pass", False),
    ],
)
def test_only_a_line_that_turns_an_option_on_is_named(code, is_on):
    settings = settings_of("enable_x64", "model.py", SourceText(f"import jax\n{code}\n"))
    assert [setting.frame.line for setting in settings] == [2] * is_on
