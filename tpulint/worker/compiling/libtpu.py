"""Loads libtpu as a compiler only: off the network, and with no TPU backend."""

import ctypes
import functools
import importlib.metadata
import importlib.util
import os
import platform
import signal
import sys
from typing import Any

import jax

from tpulint.hardware.chips import published_chip
from tpulint.hardware.topologies import OFFLINE, topology_name

_CRASHES = ("SIGABRT", "SIGSEGV", "SIGILL", "SIGFPE", "SIGBUS", "SIGTRAP", "SIGTERM", "SIGALRM")
_OWN_LIBRARY = "TPU_LIBRARY_PATH"


def why_missing() -> str | None:
    """Why there is no libtpu, and how to get it. Ask before the user's code runs, which may stand in for it."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return (
            f"--compile needs libtpu, which exists only for Linux on x86-64, and this is {platform.system()} on "
            f"{platform.machine()}. Run it in CI or in a linux/amd64 container, with: pip install 'tpulint[compile]'. "
            "--no-compile gives the estimates here."
        )
    if importlib.util.find_spec("libtpu") or os.path.isfile(os.environ.get(_OWN_LIBRARY, "")):
        return None
    return (
        f"--compile needs libtpu, and {sys.executable} has none. Install it there, with pip install 'tpulint[compile]' "
        f"or pip install 'jax[tpu]=={jax.__version__}'. It takes about 500 MB, and comes under the Google Cloud "
        "Platform Terms of Service. --no-compile gives the estimates without it."
    )


def version() -> str:
    try:
        return importlib.metadata.version("libtpu")
    except importlib.metadata.PackageNotFoundError:
        return "unknown"


def identity() -> list[object]:
    """The compiler's part of a cache key: its versions and flags."""
    library = os.environ.get(_OWN_LIBRARY, "")
    size = os.path.getsize(library) if os.path.isfile(library) else None
    flags = [os.environ.get(name, "") for name in ("LIBTPU_INIT_ARGS", "XLA_FLAGS")]
    return [jax.__version__, version(), size, *flags]


@functools.cache
def devices_of(chip: str, topology: tuple[int, ...], count: int) -> list[Any]:
    """At least `count` devices that can be compiled for, though none exists."""
    from jax.experimental import topologies

    # The user's shell or code may describe a real TPU, which libtpu would then look for.
    for name in [name for name in os.environ if name.startswith(("TPU_", "MEGASCALE_")) and name != _OWN_LIBRARY]:
        del os.environ[name]
    os.environ.update(OFFLINE)
    options = {"chip_config_name": "megacore"} if published_chip(chip).cores == 2 else {}
    try:
        return topologies.get_topology_desc(topology_name(chip, topology, count), platform="tpu", **options).devices
    finally:
        _crash_quietly()


def _crash_quietly() -> None:
    """libtpu's crash handler tries to report to a local service and to dump core, so take it off once it has loaded."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for name in _CRASHES:
        # Python's own function works only on the main thread, and a script can end on any.
        ctypes.CDLL(None).signal(getattr(signal, name), None)
