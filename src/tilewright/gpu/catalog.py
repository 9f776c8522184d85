"""Reading a GPU's file: a built-in's, or a user's own."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, create_model

from tilewright.errors import UserError
from tilewright.formats.documents import Source, load_yaml
from tilewright.formats.fields import Bandwidth, Count, Format, Seconds, Size
from tilewright.formats.hardware import hardware_from_dict
from tilewright.formats.presets import find
from tilewright.formats.validation import Document, validate
from tilewright.gpu.device import NUMBER_TYPES, Gpu, Intrinsic, Timing

_RATE, _TIME = "_bytes_per_us", "_us"


def timing_key(field: str) -> str:
    """A constant's key in the file, where the value carries the unit."""
    return field.removesuffix(_RATE) + "_bandwidth" if field.endswith(_RATE) else field.removesuffix(_TIME)


def timing_text(field: str, value: float) -> str:
    if field.endswith(_RATE):
        return f"{float(f'{value / 1e3:.3g}'):g} GB/s"
    return f"{value:.3g}{' us' * field.endswith(_TIME)}"


def _timing_type(field: str) -> object:
    return Bandwidth if field.endswith(_RATE) else Seconds if field.endswith(_TIME) else PositiveFloat


class _IntrinsicEntry(Document):
    name: Literal["wgmma", "mma", "wmma"]
    m: Count
    n: Annotated[list[Count], Field(min_length=1)]
    k: Count
    types: Annotated[list[Literal["fp16", "bf16", "int8"]], Field(min_length=1)]
    scope: Literal["warp", "warpgroup"]
    reads: Literal["fragments", "shared"]
    ops_per_second: Count


_FIELDS: dict[str, Any] = {timing_key(x): (_timing_type(x), ...) for x in Timing._fields}
_TimingEntry = create_model("_TimingEntry", __base__=Document, **_FIELDS)


class _GpuFile(Document):
    format: Format = 1
    name: Annotated[str, Field(min_length=1, max_length=200)]
    capability: Annotated[Count, Field(ge=80)]
    sms: Count
    shared_memory: Size
    registers: Count
    warps: Count
    intrinsics: Annotated[list[_IntrinsicEntry], Field(min_length=1)]
    fitted: bool = False
    timing: _TimingEntry  # type: ignore[valid-type]


def load_gpu(gpu: Source | Gpu) -> Gpu:
    if isinstance(gpu, Gpu):
        return gpu
    path = find(gpu, "gpus")
    data = load_yaml(path)
    file = validate(
        _GpuFile, _from_accelerator(data, path) if isinstance(data, dict) and "array" in data else data, path
    )
    return Gpu(
        file.name,
        file.capability,
        file.sms,
        file.shared_memory // 8,
        file.registers,
        file.warps,
        tuple(_intrinsic(entry, path) for entry in file.intrinsics),
        Timing(*(_constant(file.timing, field, path) for field in Timing._fields)),
        file.fitted,
    )


def _from_accelerator(data: dict[str, Any], path: Path) -> dict[str, object]:
    """A hardware file has what only kernels need under `kernel`."""
    hardware = hardware_from_dict(data, path, path.stem)
    sms = [axis.size for axis in hardware.axes if axis.name == "sms"]
    shared = [memory.size_bits for memory in hardware.memories if memory.name == "shared_memory" and memory.size_bits]
    if not (data.get("kernel") and sms and shared):
        raise UserError(
            f"{path} is no GPU, which has an axis sms, a memory shared_memory and the key kernel. "
            "Start from `tilewright show h100`."
        )
    return {**data["kernel"], "name": hardware.name, "sms": sms[0], "shared_memory": f"{shared[0]} bit"}


def _intrinsic(entry: _IntrinsicEntry, path: Source) -> Intrinsic:
    if len({NUMBER_TYPES[name].bytes for name in entry.types}) > 1:
        raise UserError(f"{path}: {entry.name} has types of different widths. Give each width an entry of its own.")
    if entry.name == "wmma" and (entry.m, entry.n, entry.k) != (16, [16], 16):
        raise UserError(f"{path}: the CUDA back end uses wmma's 16×16×16 shape only. Give it m: 16, n: [16], k: 16.")
    warps = 4 if entry.scope == "warpgroup" else 1
    shape = entry.m, tuple(entry.n), entry.k
    return Intrinsic(entry.name, *shape, tuple(entry.types), warps, entry.reads, entry.ops_per_second)


def _constant(timing: object, field: str, path: Source) -> float:
    value = getattr(timing, timing_key(field))
    if not field.endswith(_RATE):
        return float(value * (1e6 if field.endswith(_TIME) else 1))
    if value.per_cycle:
        raise UserError(f"{path}: {timing_key(field)} is per cycle and a GPU's file has no clock. Give it in GB/s.")
    return float(value.bits / 8e6)
