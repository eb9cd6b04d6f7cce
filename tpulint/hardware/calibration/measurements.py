"""Reads from each benchmark's result a rate in plain units, for one JAX device or one link."""

import math
import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from tpulint.base.units import memory
from tpulint.hardware.calibration.results import Result
from tpulint.hardware.chips import Chip
from tpulint.hardware.slices import devices_per_chip, torus_axes

ATTENTION = "attention"
_MIB, _GIB = 2**20, 2**30
_COLLECTIVES = {
    **dict.fromkeys(("AllGatherBenchmark", "all_gather"), "all_gather"),
    **dict.fromkeys(("AllReduceBenchmark", "psum"), "psum"),
    **dict.fromkeys(("ReduceScatterBenchmark", "psum_scatter"), "reduce_scatter"),
    "ppermute": "ppermute",
}


class Unusable(Exception):
    """Its message says why a result sets no figure."""


class Probe(NamedTuple):
    """The op that a benchmark timed, so that the cost model can price it too."""

    primitive: str
    sizes: tuple[int, ...]
    """M, K and N for a matmul. Otherwise the bytes of the largest array on one device."""
    seconds: float
    group: int = 1
    """The devices that exchange data."""


class Measurement(NamedTuple):
    figure: str
    rate: float
    case: str
    work: float
    """The FLOPs or bytes of one run."""
    probe: Probe | None
    clock: Literal["device", "host"] | None = None
    """None where the result does not say, or the host's time is the right one."""
    from_collective: bool = False


def measure(result: Result, chip: Chip) -> Measurement:
    if result.benchmark in _NO_FIGURE:
        raise Unusable(_NO_FIGURE[result.benchmark])
    if result.benchmark not in _READERS:
        raise Unusable("tpulint takes no figure from this benchmark")
    return _READERS[result.benchmark](result, chip)


def _rate(result: Result, key: str, unit: float) -> float:
    rate = result.number(key) * unit
    if not 0 < rate < math.inf:
        text = result.text(key)[:20]
        raise Unusable(f"its {key} is {f'{text}, which is no rate' if text else 'null or missing'}")
    return rate


def _size(result: Result, key: str) -> int:
    size = result.number(key)
    if not 1 <= size < 2**63:
        text = result.text(key)[:20]
        raise Unusable(f"its {key} is {f'{text}, which is not a size' if text else 'missing or is not a size'}")
    return int(size)


def _element_bytes(result: Result) -> float:
    dtype = result.text("dtype") or "bfloat16"
    # The legacy formats give the size in place of the name.
    if 0 < result.number("dtype") <= 16:
        return result.number("dtype")
    bits = re.search(r"\d{1,3}", dtype)
    if not bits:
        raise Unusable(f"its dtype, {dtype[:20]}, is unknown")
    return int(bits[0]) / 8


def _clock(result: Result) -> Literal["device", "host"]:
    """The suite works out a rate from the device's time where it has one."""
    return "device" if result.number("xprof_avg_ms") > 0 else "host"


def _large(size: float, least: float) -> float:
    if not least <= size < 2**63:
        raise Unusable(f"it moves less than {memory(least)}, so it measures latency")
    return size


def _matmul(result: Result, dtype: str, key: str) -> Measurement:
    if dtype.startswith(("float8", "fp8")):
        figure = "fp8_flops"
    elif dtype in ("int8", "uint8"):
        figure = "int8_flops"
    elif dtype in ("bfloat16", "bf16"):
        figure = "bf16_flops"
    else:
        raise Unusable(
            f"its inputs are {dtype[:20] or 'of no stated dtype'}, and chips have rates for bf16, int8 and fp8"
        )
    rate = _rate(result, key, 1e12)
    m, k, n = (_size(result, size) for size in "mkn")
    if min(m, k, n) < 1024 or m * k * n < 2048**3:
        raise Unusable("it is too small to fill the MXU; use sizes of 2048 or more")
    flops = 2 * m * k * n
    return Measurement(figure, rate, f"{m}x{k}x{n}", flops, Probe("dot_general", (m, k, n), flops / rate))


def _gemm(result: Result, _: Chip) -> Measurement:
    # This benchmark records a `dtype` too, and ignores it.
    return _matmul(result, result.text("in_dtype").lower() or "fp8", "tflops_per_sec")._replace(clock=_clock(result))


def _legacy_gemm(result: Result, _: Chip) -> Measurement:
    dtype = (result.text("in_dtype") or result.text("dtype") or "fp8").lower()
    # The misspelling is the suite's. Its `tflops_per_sec` is the sum over all devices here.
    return _matmul(result, dtype, "tflops_per_sec_pre_device_p50")


def _legacy_matmul(result: Result, _: Chip) -> Measurement:
    return _matmul(result, "bf16", "tflops_per_sec_p50")


def _hbm_pass(result: Result, rate: float, elements: int) -> Measurement:
    operation, size = result.text("op_type").lower()[:20] or "copy", elements * _element_bytes(result)
    adds = operation in ("add", "triad")
    traffic = _large(size * (2 + adds), 64 * _MIB)
    probe = Probe("add" if adds else "copy", (round(size),), traffic / rate)
    return Measurement("hbm_rate", rate, f"{operation} of {memory(size)}", traffic, probe)


def _hbm(result: Result, _: Chip) -> Measurement:
    rate = _rate(result, "bandwidth_gb_s", 1e9)
    return _hbm_pass(result, rate, _size(result, "size"))._replace(clock=_clock(result))


def _legacy_hbm(result: Result, _: Chip) -> Measurement:
    return _hbm_pass(result, _rate(result, "bw_gbyte_sec_p50", 1e9), _size(result, "num_elements"))


def _host(result: Result, _: Chip) -> Measurement:
    # Whatever the key says, both formats count in GiB.
    rate = _rate(result, "H2D_bw (GiB/s)_p50" if result.benchmark == "host_device" else "bandwidth_gb_s", _GIB)
    size = _large(_size(result, "data_size_mib") * _MIB, 16 * _MIB)
    return Measurement("host_rate", rate, memory(size), size, Probe("device_put", (round(size),), size / rate))


def _between(source: float, target: float, rate: float, size: float, chip: Chip) -> Measurement:
    if devices_per_chip(chip.name) == 2 and source // 2 == target // 2:
        raise Unusable("both devices are on one chip, so it uses no link")
    probe = Probe("ppermute", (round(_large(size, 4 * _MIB)),), size / rate, 2)
    return Measurement("ici_rate", rate, f"{memory(size)} from device {source:g} to {target:g}", size, probe)


def _pair(result: Result, chip: Chip) -> Measurement:
    ways = 2 if result.text("direction").lower().endswith("bi") else 1
    rate, size = _rate(result, "bandwidth_gb_s", 1e9 / ways), _size(result, "data_size_mib") * _MIB
    pair = _between(result.number("src_device_index"), result.number("dst_device_index"), rate, size, chip)
    return pair._replace(clock=_clock(result))


def _legacy_pair(result: Result, chip: Chip) -> Measurement:
    rate, size = _rate(result, "achieved_bw (GB/s)", 1e9), result.number("tensor_size_gbytes") * 1e9
    return _between(result.number("source_id"), result.number("target_id"), rate, size, chip)


def _among(primitive: str, sent: float, seconds: float, devices: int, chips: int, chip: Chip) -> Measurement:
    """`sent` is one device's bytes. The rate is rough, with a link for each doubling of the group."""
    if chips < 2:
        raise Unusable("it runs on one chip, so it uses no link")
    is_shift = primitive == "ppermute"
    links = 1 if is_shift else min(math.ceil(math.log2(chips)), 2 * torus_axes(chip.name))
    # Where each of a chip's cores is in a group of its own, the two groups share the links.
    on_link = _large(sent * devices_per_chip(chip.name) * chips / devices, 4 * _MIB) / links
    whole = sent if is_shift else sent * devices / (devices - 1) / (2 if primitive == "psum" else 1)
    probe = Probe(primitive, (round(whole),), seconds, devices)
    case = f"{memory(whole)} among {devices} devices"
    return Measurement("ici_rate", on_link / seconds, case, on_link, probe, from_collective=not is_shift)


def _axes(text: str) -> list[int]:
    return [int(size) for size in text.split("x")] if re.fullmatch(r"\d{1,6}(x\d{1,6}){0,7}", text) else []


def _group(result: Result) -> tuple[int, bool]:
    """The devices that exchange data, and whether they span the last axis, which holds a chip's two cores."""
    mesh, strategy = (_axes(result.text(key).removesuffix(".0")) for key in ("mesh_shape", "sharding_strategy"))
    # The suite falls back to one axis of all devices when the mesh does not fit them.
    if not mesh or (result.text("device_count") and math.prod(mesh) != result.number("device_count")):
        return _size(result, "device_count"), True
    if len(strategy) != len(mesh):
        return math.prod(mesh), True
    return math.prod(size for size, used in zip(mesh, strategy) if used > 1), strategy[-1] > 1


def _collective(result: Result, chip: Chip) -> Measurement:
    rate = _rate(result, "bandwidth_gb_s", 1e9)
    devices, spans_cores = _group(result)
    elements_a_row = {"AllGatherBenchmark": 1024, "AllReduceBenchmark": 2048 / max(devices, 1)}.get(
        result.benchmark, 256
    )
    size = _size(result, "matrix_dim") * elements_a_row * (devices - 1) * _element_bytes(result)
    chips = devices // devices_per_chip(chip.name) if spans_cores else devices
    measurement = _among(_COLLECTIVES[result.benchmark], size, size / rate, devices, chips, chip)
    return measurement._replace(clock=_clock(result))


def _legacy_collective(result: Result, chip: Chip) -> Measurement:
    primitive = _COLLECTIVES[result.benchmark]
    if "rank" in result.values:
        # The Ironwood scripts count a whole chip's bytes.
        rate, size = _rate(result, "achieved_bw (GB/s)_p50", 1e9), result.number("transferred_data (GB)") * 1e9
        devices = _size(result, "rank")
        if result.text("replica_group_type").lower() == "parallel":
            return _among(primitive, size / 2, size / rate, devices, devices, chip)
        # They leave out what comes from the chip's other core.
        return _among(primitive, size * (devices - 1) / max(1, devices - 2), size / rate, devices, devices // 2, chip)
    rate = _rate(result, "ici_bandwidth_gbyte_s_p50", 1e9)
    size = _size(result, "matrix_dim") ** 2 * _element_bytes(result)
    devices = _size(result, "ici_size")
    return _among(primitive, size, size / rate, devices, devices // devices_per_chip(chip.name), chip)


def _attention(result: Result, _: Chip) -> Measurement:
    rate = _rate(result, "tflops_per_sec", 1e12)
    length, heads, size = (_size(result, key) for key in ("seq_len", "num_q_heads", "head_dim"))
    case = f"{length} tokens, {heads} heads of {size}"
    return Measurement(ATTENTION, rate, case, 4 * length**2 * heads * size, None, _clock(result))


_READERS: dict[str, Callable[[Result, Chip], Measurement]] = {
    "GeneralizedGemmBenchmark": _gemm,
    "HBMBandwidthBenchmark": _hbm,
    "HostToDeviceBenchmark": _host,
    "DeviceToDeviceBenchmark": _pair,
    "AttentionBenchmark": _attention,
    **dict.fromkeys(("AllGatherBenchmark", "AllReduceBenchmark", "ReduceScatterBenchmark"), _collective),
    **dict.fromkeys(("gemm", "gemm_accum", "gemm_multiple_run", "gemm_simple", "gemm_simple_with_dtype"), _legacy_gemm),
    **dict.fromkeys(("naive_matmul", "single_host_naive_matmul"), _legacy_matmul),
    **dict.fromkeys(("single_chip_hbm_copy", "single_device_hbm_copy"), _legacy_hbm),
    **dict.fromkeys(("all_gather", "ppermute", "psum", "psum_scatter"), _legacy_collective),
    "host_device": _host,
    "send_recv": _legacy_pair,
}
_NO_FIGURE = {
    "DeviceToHostBenchmark": "the host rate is that of transfers to the device",
    **dict.fromkeys(("AllToAllBenchmark", "all_to_all"), "its data crosses several links, so it rates no one link"),
}
