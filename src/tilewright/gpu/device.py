"""A GPU as a frozen value, and as the `Hardware` that mappings run on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from tilewright.errors import UserError
from tilewright.hardware import Axis, Flow, Hardware, Memory, Port
from tilewright.precision import Precision

FRAGMENTS, SHARED, GLOBAL = "fragments", "shared", "global"
INTRINSIC_AXES = ("mma_m", "mma_n", "mma_k")
WARPS, BLOCKS = "warps", "blocks"

# Limits of CUDA itself, the same on every GPU since Ampere.
WARP_THREADS = 32
BLOCK_WARPS = 32
GRID_BLOCKS = 2**31 - 1
THREAD_REGISTERS = 255
RESERVED_SHARED_BYTES = 1024  # by the driver, for each block


class NumberType(NamedTuple):
    """A type of operands, and what it and its sums and results are called in PyTorch, Triton and CUDA."""

    name: str
    bytes: int
    result_bytes: int
    torch: str
    torch_sums: str
    torch_results: str
    cuda: str
    cuda_sums: str
    cuda_results: str

    @property
    def is_integer(self) -> bool:
        return self.torch_sums == "int32"

    @property
    def precision(self) -> Precision:
        return Precision(W=8 * self.bytes, I=8 * self.bytes, O=8 * self.result_bytes, partial=32)


NUMBER_TYPES = {
    number.name: number
    for number in (
        NumberType("fp16", 2, 2, "float16", "float32", "float16", "__half", "float", "__half"),
        NumberType("bf16", 2, 2, "bfloat16", "float32", "bfloat16", "__nv_bfloat16", "float", "__nv_bfloat16"),
        NumberType("int8", 1, 4, "int8", "int32", "int32", "signed char", "int", "int"),
    )
}


class Intrinsic(NamedTuple):
    """A matrix instruction: `warps` warps together add an m × k by k × n product to sums held in fragments."""

    name: str
    m: int
    n: tuple[int, ...]  # the widths that it comes in
    k: int
    types: tuple[str, ...]
    warps: int
    reads: str  # the memory that its inputs must be in
    ops_per_second: float  # of the whole GPU, a multiply and an add counting as two

    @property
    def bits(self) -> int:
        return 8 * NUMBER_TYPES[self.types[0]].bytes

    @property
    def shape(self) -> str:
        widths = str(self.n[0]) if len(self.n) == 1 else f"({' or '.join(map(str, self.n))})"
        return f"{self.m}×{widths}×{self.k}"

    def has_shape(self, m: int, n: int, k: int) -> bool:
        return m == self.m and n in self.n and k == self.k


class Timing(NamedTuple):
    """The constants of the timing model, in microseconds and in bytes per microsecond. docs/kernels.md has each."""

    launch_us: float
    descriptor_us: float
    block_us: float
    latency_us: float
    barrier_us: float
    second_kernel_us: float
    shared_bytes_per_us: float
    sm_bytes_per_us: float
    pointer_bytes_per_us: float
    gather_bytes_per_us: float
    l2_bytes_per_us: float
    l2_sharers: float
    dram_bytes_per_us: float
    store_bytes_per_us: float
    pointer_store_bytes_per_us: float
    epilogue_bytes_per_us: float


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: int  # 90 is sm_90
    sms: int
    shared_bytes: int  # of an SM
    registers: int  # of an SM
    warps: int  # that an SM can hold
    intrinsics: tuple[Intrinsic, ...]  # the fastest first
    timing: Timing
    fitted: bool

    @property
    def has_tma(self) -> bool:
        """Tensor descriptors, and launches that overlap the kernel before, both came with Hopper."""
        return self.capability >= 90

    @property
    def block_shared_bytes(self) -> int:
        return self.shared_bytes - RESERVED_SHARED_BYTES

    def intrinsics_for(self, number: NumberType, emit: str) -> tuple[Intrinsic, ...]:
        """CUDA C++ reaches the Tensor Cores through WMMA only, and Triton through all the others."""
        wanted = (x for x in self.intrinsics if number.name in x.types and (x.name == "wmma") == (emit == "cuda"))
        if found := tuple(wanted):
            return found
        raise UserError(f"{self.name} has no intrinsic for {number.name} in {emit}. Add one to its file.")

    def hardware(self, intrinsic: Intrinsic, number: NumberType) -> Hardware:
        """The GPU as an array of blocks of warps that run one intrinsic. Energies are not modelled."""
        shape = (intrinsic.m, max(intrinsic.n), intrinsic.k)
        axes = (
            *map(Axis, INTRINSIC_AXES, shape),
            Axis(WARPS, BLOCK_WARPS // intrinsic.warps),
            Axis(BLOCKS, GRID_BLOCKS),
        )
        names = tuple(axis.name for axis in axes)
        register_bytes = 4 * THREAD_REGISTERS * WARP_THREADS * intrinsic.warps
        memories = (
            _memory(FRAGMENTS, register_bytes, ("W", "I", "O"), names[:3]),
            _memory(SHARED, self.block_shared_bytes, ("W", "I"), names[:4]),
            _memory(GLOBAL, None, ("W", "I", "O"), names),
        )
        return Hardware(self.name, axes, memories, mac_pj=0.0, bits=number.precision)


def _memory(name: str, size_bytes: int | None, operands: tuple[str, ...], serves: tuple[str, ...]) -> Memory:
    """A warp moves one 128-byte line at a time, in sectors of 32 bytes."""
    port = Port("line", 1024, 256, frozenset((operand, flow) for operand in operands for flow in Flow))
    size_bits = size_bytes and 8 * size_bytes
    return Memory(name, size_bits, operands, serves, (port,), 0.0, 0.0, bypass=operands if size_bytes else ())
