"""Offers values for the arguments that build a model: presets, the project's config, and last guesses by name."""

import ast
import contextlib
import dataclasses
import enum
import inspect
import re
from collections.abc import Mapping
from types import FunctionType
from typing import Any

from tpulint.worker.discovery.evidence import CONFIG_NAME
from tpulint.worker.discovery.parameters import plain_option, signature_of, source_of
from tpulint.worker.discovery.sites import Unknown, defined_value, sites_in
from tpulint.worker.discovery.sizes import BATCH, CHANNELS, CLASSES, LENGTH, SIDE, VOCABULARY, WIDTH, fixed
from tpulint.worker.discovery.sketch import Bindings, Option, Slot
from tpulint.worker.discovery.spelling import name_of, spell, spell_source
from tpulint.worker.loading.scope import Scope, scope_of
from tpulint.worker.runtime.frames import definition_of
from tpulint.worker.tracing.frameworks import framework_of
from tpulint.worker.tracing.tracer import CAUGHT

PRESET = "a preset"
_DEEPEST = 3
_BY_NAME = {
    r"batch(_size)?": [BATCH],
    r".*vocab.*|num_(tokens|embeddings)|V": [VOCABULARY],
    r".*(classes|outputs|actions|labels|action_dim).*": [CLASSES],
    r".*(head_(dim|size)|dim_head|key_size|d_[kv])": ["«256|512»"],
    r".*heads?|H": ["«4|2»"],
    r".*(stage_sizes|depths|block_layers|num_blocks_per\w+|blocks_per\w+)": [fixed((2, 2, 2, 2))],
    r".*(n(um)?_\w*(layers?|blocks?|experts|levels)|depth|steps)|N": [fixed(2)],
    r".*drop.*|(.*_)?(rate|prob)(_.*)?": [fixed(0.1)],
    r".*eps(ilon)?": [fixed(1e-6)],
    r".*patch.*": ["«16|8»", "(«16|8», «16|8»)"],
    r"kernel\w*": ["«3|5»", "(«3|5», «3|5»)"],
    r"\w*strides?|groups": [fixed(1), fixed((1, 1))],
    r"\w*(ratio|mult|factor|expand)\w*": ["«4|2»"],
    r"(image|img)_size|resolution": [SIDE, f"({SIDE}, {SIDE})", f"({CHANNELS}, {SIDE}, {SIDE})"],
    r"(in|input)_(channels|chans)": [CHANNELS],
    r".*shape": ["(«32|64», «32|64», «1|2»)", f"({WIDTH},)", f"({LENGTH}, {CHANNELS})"],
    r".*(len(gth)?|block_size|ctx|positions?).*|L": [LENGTH],
    r".*dtype": [fixed("jax.numpy.float32")],
    r".*(act(ivation)?(_fn|_fun)?|nonlinearity)": [fixed("jax.nn.relu"), fixed("'relu'")],
    r".*(_id|_token|_idx|seed)": [fixed(0)],
    r"(use|is|has|with|enable)_\w+": [fixed(False)],
    r"mesh|sharding\w*": [fixed(None)],
    r".*(sizes|dims|widths|layers|hiddens)": [f"({WIDTH}, {WIDTH})", fixed(2)],
}


def _signature(kind: Any) -> list[inspect.Parameter]:
    has_self = inspect.isclass(kind)
    parameters = signature_of(kind.__init__ if has_self else kind, has_self=has_self)
    return [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def defaults_of(kind: Any) -> dict[str, Any]:
    """The parameters of a constructor or a function, in order, each with its default."""
    return {parameter.name: parameter.default for parameter in _signature(kind)}


def required_parameters(kind: Any) -> list[inspect.Parameter]:
    """With `rngs` and `key`, whose default of None seldom works."""
    return [p for p in _signature(kind) if p.default is p.empty or (p.name in ("rngs", "key") and p.default is None)]


def _annotation_text(annotation: Any) -> str:
    if annotation is inspect.Parameter.empty:
        return ""
    return annotation.__name__ if type(annotation) is type else str(annotation)


def _user_class(annotation: Any, owner: Any) -> Any:
    """The project's class that an annotation names."""
    scope = scope_of(getattr(owner, "func", owner))
    if isinstance(annotation, str | ast.expr) and scope:
        with contextlib.suppress(SyntaxError):
            tree = ast.parse(annotation, mode="eval") if isinstance(annotation, str) else annotation
            values = (defined_value(scope, node, scope.end) for node in ast.walk(tree))
            annotation = next((value for value in values if inspect.isclass(value) and definition_of(value)), None)
    options = (annotation, *getattr(annotation, "__args__", ()))
    return next((option for option in options if inspect.isclass(option) and definition_of(option)), None)


def presets_of(kind: type) -> list[str]:
    """A config class's methods that make one with no arguments, such as `Config.small()`."""
    # A plain function counts too, if it takes no `self`.
    kinds = (classmethod, staticmethod, FunctionType)
    methods = (name for name, member in vars(kind).items() if isinstance(member, kinds))
    return [
        name for name in methods if not name.startswith(("_", "from_")) and not required_parameters(getattr(kind, name))
    ]


def settings_of(value: Any) -> dict[str, Any]:
    """The fields of a module or a config, with those of the configs inside it."""
    fields: dict[str, Any] = {}
    with contextlib.suppress(*CAUGHT):
        if hasattr(value, "keys"):
            fields = {str(key): value[key] for key in value.keys()}  # noqa: SIM118
        elif dataclasses.is_dataclass(value):
            fields = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
        else:
            fields = dict(vars(value))
    inner = (settings_of(v) for k, v in fields.items() if (CONFIG_NAME.fullmatch(k) or k == "model") and v is not value)
    return {name: item for table in inner for name, item in table.items()} | fields


class Builder:
    """Writes constructor calls, with options for each argument."""

    def __init__(self, home: Scope, bindings: Bindings, config: tuple[Any, str] | None = None) -> None:
        self._home, self._bindings = home, bindings
        self._config: Any = config[0] if config else None
        self._config_file = config[1] if config else ""
        self._configured = settings_of(self._config) if config else {}

    def found(self, value: Any, source: str) -> Option:
        return Option(self._bindings.bind(value, spell(value, self._home)), source)

    def is_configured(self, name: str) -> bool:
        return name in self._configured

    def name(self, value: Any) -> str:
        return name_of(value, self._home) or self._bindings.bind(value, getattr(value, "__name__", None))

    def slots(self, kind: Any, given: Mapping[str, Option], depth: int = 0) -> list[Slot]:
        """What is `given`, what the project's config sets, and whatever else is required."""
        required = {parameter.name: parameter for parameter in required_parameters(kind)}
        slots = []
        for parameter in _signature(kind):
            name, configured = parameter.name, self._configured.get(parameter.name)
            if name == "pretrained" and parameter.default:
                # Weights change no shape, and fetching them is refused.
                slots.append(Slot(name, [Option(repr(False if parameter.default is True else None))]))
            elif name in given:
                slots.append(Slot(name, [given[name]]))
            elif name in required:
                slots.append(Slot(name, self._options(parameter, kind, depth)))
            elif type(configured) is type(parameter.default) is int and configured != parameter.default:
                slots.append(Slot(name, [self.found(configured, self._config_file)]))
        return slots + [Slot(name, [option]) for name, option in given.items() if name not in defaults_of(kind)]

    def _options(self, parameter: inspect.Parameter, owner: Any, depth: int) -> list[Option]:
        name, annotation = parameter.name, _annotation_text(parameter.annotation)
        plain = plain_option(name, annotation, train=False)
        if plain and annotation not in ("int", "float"):
            return [Option(plain), Option("None")] if parameter.default is None else [Option(plain)]
        kind = _user_class(parameter.annotation, owner) or self._class_called(name, owner)
        options = []
        if CONFIG_NAME.fullmatch(name) and self._config is not None and (not kind or isinstance(self._config, kind)):
            options.append(self.found(self._config, self._config_file))
        elif name in self._configured and not kind and not isinstance(self._configured[name], str):
            options.append(self.found(self._configured[name], self._config_file))
        if kind and issubclass(kind, enum.Enum):
            return options + [self.found(member, "") for member in kind]
        if kind and depth < _DEEPEST:
            return options + self.instances(kind, depth + 1)
        guesses = next((codes for pattern, codes in _BY_NAME.items() if re.fullmatch(pattern, name)), None)
        if re.search(rf"(?m)^ *for .* in range\((\d+, *)?(self\.)?{name}( *[-+] *1)?\):", source_of(owner)):
            # It counts layers, whatever it is called, and hundreds would take minutes to trace.
            return [*options, Option(fixed(2)), *map(Option, guesses or ())]
        guesses = guesses or ([fixed(1.0)] if annotation == "float" else [WIDTH, f"({WIDTH}, {WIDTH})", fixed(None)])
        if re.search(r"Sequence|[lL]ist|[tT]uple|Iterable", annotation):
            several = [code for code in guesses if "," in code] or [f"({guesses[0]}, {guesses[0]})"]
            guesses = list(dict.fromkeys(several + guesses))
        return options + [Option(code) for code in guesses]

    def _class_called(self, name: str, owner: Any) -> Any:
        """For `config` or `encoder` with no annotation, the file's class of that name."""
        word = "config" if CONFIG_NAME.fullmatch(name) else name.replace("_", "")
        classes = [
            v for v in self._home.namespace.values() if inspect.isclass(v) and v is not owner and definition_of(v)
        ]
        fits = [
            kind
            for kind in classes
            if kind.__name__.lower().endswith(word) and (word == "config" or framework_of(kind))
        ]
        return fits[0] if fits and len(word) > 3 else None

    def call(self, maker: Any, depth: int, given: Mapping[str, Option] | None = None) -> Option:
        slots = self.slots(maker, given or {}, depth)
        sources = dict.fromkeys(slot.options[0].source for slot in slots if slot.options[0].source)
        arguments = ", ".join(slot.written(slot.options[0]) for slot in slots)
        return Option(f"{self.name(maker)}({arguments})", ", ".join(sources))

    def instances(self, kind: type, depth: int) -> list[Option]:
        presets = [Option(f"{self.name(kind)}.{preset}()", PRESET) for preset in presets_of(kind)]
        for name, setters in list(self._home.setters.items()):
            node = self._home.statements[setters[0]].node
            value = getattr(node, "value", None)
            if isinstance(value, ast.Call) and not framework_of(kind) and ast.unparse(value.func) == kind.__name__:
                presets.append(Option(name, PRESET))
        own = [self.call(kind, depth)]
        return presets + own if required_parameters(kind) else own + presets


def object_options(
    function: Any, name: str, annotation: ast.expr | None, home: Scope, bindings: Bindings, *, weights: bool
) -> list[Option]:
    """For a function's argument that is a model, a config or a tree of weights."""
    builder = Builder(home, bindings)
    if weights:
        makers = [v for k, v in home.namespace.items() if re.search("init|random_param", k) and inspect.isfunction(v)]
        calls = (site for site in sites_in(home) if any(site.defined(site.call.func) is maker for maker in makers))
        made = ((site.value(site.call), site.location(home), site) for site in calls)
        found = [
            Option(bindings.bind(value, spell_source(site.call, home, site.position, home)), source)
            for value, source, site in made
            if not isinstance(value, Unknown)
        ]
        return found + [builder.call(maker, 1) for maker in reversed(makers) if definition_of(maker)]
    kind = _user_class(annotation, inspect.unwrap(function)) if annotation else None
    return builder.instances(kind, 1) if kind and (framework_of(kind) or CONFIG_NAME.fullmatch(name)) else []


def state_options(kind: Any, name: str, home: Scope, bindings: Bindings) -> list[Option]:
    """For a model's `cache` or `state`: what its own method, or the file's function, makes to start with."""
    word = re.sub(r".*(cache|state|carry)$", r"\1", name)
    pattern = re.compile(rf"(init|initial|initiali[sz]e|create|make|empty)_(\w+_)?{word}")
    methods = {f"⟨model⟩.{key}": value for key, value in vars(kind).items() if pattern.fullmatch(key)}
    functions = {key: value for key, value in home.namespace.items() if pattern.fullmatch(key)}
    options = []
    for code, maker in ((methods if framework_of(kind) in ("nnx", "equinox") else {}) | functions).items():
        own = {key: Option(f"⟨{key}⟩") for key in defaults_of(maker) if key in defaults_of(kind) and key != "rngs"}
        slots = [slot for slot in Builder(home, bindings).slots(maker, own) if slot.name != "self"]
        options.append(Option(f"{code}({', '.join(slot.written(slot.options[0]) for slot in slots)})"))
    return options
