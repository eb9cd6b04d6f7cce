"""A large slice on one CPU device.

XLA's CPU client starts up to three threads for each device, and an array has a buffer on each. No option changes that,
and jax has no other kind of device that runs without hardware. So past a few hundred, `devices` are Python objects,
`arrays` on them are kept whole on the one real device, and `programs` for them are compiled for that one.
"""

import jax

from tpulint.worker.compat.virtual import arrays, devices, programs

MOST_REAL_DEVICES = 256


def make_devices(count: int) -> None:
    """Before the backend starts, and for the rest of the process."""
    is_virtual = count > MOST_REAL_DEVICES
    jax.config.update("jax_num_cpu_devices", 1 if is_virtual else count)
    if is_virtual:
        devices.install(count)
        arrays.install()
        programs.install()
