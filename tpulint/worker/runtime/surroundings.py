"""Gives the user's code what it expects around it: a TPU, an empty command line and its environment variables."""

import argparse
import contextlib
import functools
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import jax

from tpulint.hardware.chips import published_chip
from tpulint.protocol.messages import Job
from tpulint.worker.compat.compiler_options import allow_compiler_options
from tpulint.worker.compat.devices import fake_tpu
from tpulint.worker.compat.patches import (
    allow_set_mesh_in_trace,
    allow_uneven_device_put,
    freeze_options,
    skip_tracer_origins,
)
from tpulint.worker.compat.pmap import modernise_pmap
from tpulint.worker.compat.services import disable_services
from tpulint.worker.compat.stacks import needs_real_devices
from tpulint.worker.compat.virtual import make_devices
from tpulint.worker.runtime.frames import is_tool_file, is_user_file
from tpulint.worker.runtime.indivisible import uneven_in

_FROZEN_OPTIONS = (
    "JAX_PLATFORMS",
    "JAX_PLATFORM_NAME",
    "JAX_TRACEBACK_FILTERING",
    "JAX_DISABLE_JIT",
    "JAX_ENABLE_COMPILATION_CACHE",
)
"""The options that the user's code may not change, since tracing depends on them."""
_applied = dict(os.environ)


@functools.cache
def _sees_tpu(path: str) -> bool:
    """The user's code does, and so does a library that might choose a kernel by it."""
    return is_user_file(path) or not (is_tool_file(path) or needs_real_devices(path))


def present_chip(job: Job) -> None:
    if job.devices:
        make_devices(job.devices)
    # A CPU could not run the kernel that a library chose for a TPU.
    sees_tpu = is_user_file if job.script and job.script.execute else _sees_tpu
    # Without a slice the wiring is made up, so no mesh may be refused for it.
    fake_tpu(published_chip(job.chip), sees_tpu, lays_out_meshes=job.on_slice, slices=job.slices)
    modernise_pmap()
    skip_tracer_origins()
    allow_compiler_options(is_user_file)
    disable_services(is_user_file)
    freeze_options(_FROZEN_OPTIONS)


def prepare(job: Job) -> None:
    sys.argv = [job.path]
    present_chip(job)
    _parse_no_arguments()
    allow_uneven_device_put(uneven_in)
    allow_set_mesh_in_trace()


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
