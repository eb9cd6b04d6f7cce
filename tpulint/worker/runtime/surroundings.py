"""Gives the user's code what it expects around it: a TPU, an empty command line and its environment variables."""

import argparse
import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.extend.backend

from tpulint.hardware.chips import published_chip
from tpulint.worker.runtime.abstract import concretely
from tpulint.worker.runtime.frames import is_user_file
from tpulint.worker.runtime.indivisible import put_unevenly
from tpulint.worker.runtime.pallas_device import present_to_pallas

_OURS = (
    "JAX_PLATFORMS",
    "JAX_PLATFORM_NAME",
    "JAX_TRACEBACK_FILTERING",
    "JAX_DISABLE_JIT",
    "JAX_ENABLE_COMPILATION_CACHE",
)
"""The options that the user's code may not change, since tracing depends on them."""
_applied = dict(os.environ)


def present_chip(chip: str, devices: int | None) -> None:
    if devices:
        jax.config.update("jax_num_cpu_devices", devices)
    present_to_pallas(chip)
    _present_tpu(published_chip(chip).device_kind)
    _keep_our_options()


def prepare(path: str, chip: str, devices: int | None) -> None:
    sys.argv = [path]
    present_chip(chip, devices)
    _parse_no_arguments()
    put_unevenly()
    set_mesh = jax.set_mesh

    def set_mesh_in_trace(mesh: Any) -> Any:
        # jax refuses this inside a trace, and the user's code does not know that it is in one.
        with concretely():
            return set_mesh(mesh)

    jax.set_mesh = jax.sharding.set_mesh = set_mesh_in_trace  # type: ignore[assignment, misc]


def _asked_by_user() -> bool:
    return is_user_file(sys._getframe(2).f_code.co_filename)


def _present_tpu(kind: str) -> None:
    """Only to the user's code: jax itself must go on seeing the CPU that it runs on."""

    def disguise(owner: Any, name: str, answer: str) -> None:
        real = getattr(owner, name)
        setattr(owner, name, property(lambda self: answer if _asked_by_user() else real.__get__(self)))

    def on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def redirected(*args: Any, **kwargs: Any) -> Any:
            args = tuple("cpu" if value == "tpu" else value for value in args)
            return function(*args, **{key: "cpu" if value == "tpu" else value for key, value in kwargs.items()})

        return redirected

    disguise(jax.Device, "platform", "tpu")
    disguise(jax.Device, "device_kind", kind)
    disguise(sys.modules[jax.Device.__module__].Client, "platform", "tpu")
    for name in ("devices", "local_devices", "device_count", "local_device_count"):
        setattr(jax, name, on_cpu(getattr(jax, name)))
    jax.default_backend = lambda: "tpu" if _asked_by_user() else "cpu"
    jax.distributed.initialize = lambda *args, **kwargs: None


def _keep_our_options() -> None:
    update: Callable[[str, Any], None] = jax.config.update

    def update_unless_ours(name: str, val: Any) -> None:
        if name.upper() not in _OURS:
            update(name, val)

    jax.config.update = update_unless_ours  # type: ignore[method-assign]


def _parse_no_arguments() -> None:
    parse = argparse.ArgumentParser.parse_known_args

    def parse_defaults(parser: argparse.ArgumentParser, args: Any = None, namespace: Any = None) -> Any:
        for action in parser._actions:
            action.required = False
        for group in parser._mutually_exclusive_groups:
            group.required = False
        return parse(parser, args, namespace)

    argparse.ArgumentParser.parse_known_args = parse_defaults  # type: ignore[method-assign, assignment]


def settle_flags() -> None:
    """Lets absl flags be read, at their defaults."""
    flags = getattr(sys.modules.get("absl.flags"), "FLAGS", None)
    if flags is not None:
        flags.mark_as_parsed()


def apply_environment() -> None:
    """Passes on the `JAX_*` variables that a file sets before it imports jax, which here was imported already."""
    for name in [name for name in os.environ if name.startswith("JAX_")]:
        option, text = name.lower(), os.environ[name]
        if _applied.get(name) != text and option in jax.config.values:
            _applied[name] = text
            value: Any = int(text) if text.lstrip("-").isdigit() else text
            if isinstance(jax.config.values[option], bool):
                value = text.lower() in ("1", "true", "t", "yes", "y", "on")
            with contextlib.suppress(ValueError, RuntimeError):
                jax.config.update(option, value)


def follow_environment() -> None:
    """Applies each `JAX_*` variable as soon as a script sets it."""
    store = type(os.environ).__setitem__

    def store_and_apply(environment: Any, name: Any, value: Any) -> None:
        store(environment, name, value)
        if str(name).startswith("JAX_"):
            apply_environment()

    type(os.environ).__setitem__ = store_and_apply  # type: ignore[method-assign]


def restore_settings(before: Mapping[str, Any]) -> None:
    for name, value in jax.config.values.items():
        if before.get(name, value) != value:
            with contextlib.suppress(Exception):
                jax.config.update(name, before[name])


@contextlib.contextmanager
def settings_kept() -> Iterator[None]:
    """For code that is only read for its sizes, such as a test's, whose jax settings are not the model's."""
    before = dict(jax.config.values)
    try:
        yield
    finally:
        restore_settings(before)
