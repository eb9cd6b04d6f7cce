"""What a library's function does with the arrays that it is given. One that is not listed may keep them."""

import re
from typing import Literal

Effect = Literal["reads", "array", "new", "same", "view", "holds", "container", "jit", "map", "copy", "stores"]
"""
reads      gives no array
array      gives a new array
new        gives a new pytree
same       gives its first argument
view       gives an array that may be one of its arguments, as `astype` does when the dtype is already right
holds      gives a pytree that may hold its arguments
container  gives a list, a tuple or a dict that may hold them
jit        gives a function whose results are new
map        is `jax.tree.map`
copy       copies a pytree, and with it any array that it has twice
stores     puts its arguments into the object whose method it is
"""

_REDUCTIONS = "sum|mean|std|var|max|min|argmax|argmin|all|any|prod"
_FUNCTIONS: dict[Effect, str] = {
    "reads": r"builtins\.(print|float|int|bool|str|repr|format|len|range|isinstance|hasattr|round|type|open)"
    r"|(math|time|os\.path|logging)\.\w+|(json|pickle)\.dumps?|numpy\.save\w*|jax\.numpy\.save\w*"
    r"|flax\.serialization\.to_bytes|flax\.training\.checkpoints\.save_checkpoint|jax\.(eval_shape|tree\.structure)",
    "array": rf"jax\.numpy\.((zeros|ones|empty)(_like)?|eye|identity|arange|linspace|array|copy|{_REDUCTIONS})"
    r"|jax\.numpy\.(sqrt|exp|log|tanh|sin|cos|dot|matmul|einsum|where|stack|isnan|isfinite|allclose|linalg\.norm)"
    r"|jax\.random\.(?!wrap_key_data|key_data|clone)\w+|numpy\.(random\.)?\w+|builtins\.abs"
    r"|jax\.nn\.initializers\.(zeros|ones)",
    "new": r"jax\.device_get|optax\.(apply_updates|global_norm)",
    "same": r"jax\.(block_until_ready|device_put)|flax\.core\.(frozen_dict\.)?(freeze|unfreeze|FrozenDict)|copy\.copy",
    "view": r"jax\.(numpy|nn)\.\w+|jax\.lax\.(stop_gradient|convert_element_type)",
    "container": r"builtins\.(dict|list|tuple|sorted)|jax\.tree\.leaves",
    "holds": r"builtins\.(zip|enumerate|reversed|iter|next|min|max|sum)|tqdm\.(tqdm|trange)|dataclasses\.replace"
    r"|types\.SimpleNamespace|flax\.training\.(train_state\.TrainState(\.create)?|checkpoints\.restore_checkpoint)"
    r"|flax\.serialization\.from_bytes|equinox\.nn\.\w+",
    "jit": r"jax\.(jit|pmap)|jax\.nn\.initializers\.(?!constant)\w+",
    "map": r"jax\.tree\.map",
    "copy": r"copy\.deepcopy",
}
_METHODS: dict[Effect, str] = {
    "reads": r"item|tolist|format|info|debug|warning|write|set_description",
    "array": _REDUCTIONS,
    "new": r"init|apply|apply_fn",
    "same": r"block_until_ready",
    "view": r"astype|reshape|ravel|flatten|squeeze|transpose",
    "holds": r"replace|_replace|apply_gradients|items|values|keys|get|pop|copy|unfreeze",
    "stores": r"append|extend|insert|update|setdefault",
}
# With one of these, the call may give back or keep what it was given.
_OPTIONS = {"copy", "mutable", "method", "async_manager"}


def function_effect(name: str, keywords: set[str | None]) -> Effect | None:
    return _effect(_FUNCTIONS, name, keywords)


def method_effect(name: str, keywords: set[str | None]) -> Effect | None:
    return _effect(_METHODS, name, keywords)


def _effect(table: dict[Effect, str], name: str, keywords: set[str | None]) -> Effect | None:
    found = (effect for effect, pattern in table.items() if re.fullmatch(pattern, name))
    return next(found, None) if keywords.isdisjoint(_OPTIONS) else None
