"""How the kernels are compiled, and the cost model's functions as kernels."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from numba.extending import overload, register_jitable

from tilewright.cost import arithmetic, boundary, storage, timing, traffic, windows
from tilewright.cost.windows import Slide
from tilewright.hardware.macro import drawn_pj
from tilewright.search import space
from tilewright.search.compiler.pipeline import KERNEL
from tilewright.search.records.limits import MEMO_SLOTS
from tilewright.search.records.problem import MemoWindow
from tilewright.workload.windows import Block, distinct, real

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing and divide only by positive numbers.
OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
INNER = OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": KERNEL}
MIXER = 0x2545F4914F6CDD1D


def kernel(function: Function) -> Function:
    """Let compiled code call a function, which stays plain Python for everyone else."""
    return cast(Function, register_jitable(**INNER)(function))


def checksum(*more: str) -> int:
    """Of the kernels' sources, and of the files that match `more`.

    Numba notices edits only in an entry point's own file, but it does key its cache on what that closes over.
    """
    root = Path(__file__).parents[2]
    kernels = [path for name in ("core", "bounds", "mapper") for path in root.glob(f"search/{name}/*.py")]
    patterns = ["search/records/*.py", "search/compiler/*.py", "search/space.py", "*/windows.py", "hardware/macro.py"]
    patterns += [*(f"cost/{name}.py" for name in ("boundary", "traffic", "arithmetic", "storage", "timing")), *more]
    sources = [path for pattern in patterns for path in root.glob(pattern)]
    sources += [path for path in kernels if b"@kernel" in path.read_bytes()]
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(sources)))


for shared in (
    *(distinct, real, windows.count_tiled, windows.count_fresh, windows.count_row),
    *(windows.carried, windows.apart, windows.needed),
    *(windows.starts, windows.lacking, windows.output_of, windows.taps_for, windows.covers),
    *(traffic.share_out, traffic.block, traffic.moved, traffic.held, traffic.summed),
    *(
        boundary.round_up,
        boundary.whole,
        boundary.paid,
        boundary.stays_put,
        boundary.price,
        boundary.fetched,
        boundary.flux,
    ),
    *(boundary.leaves_narrow, boundary.unspared, boundary.is_private, boundary.steps_held, boundary.thinned),
    *(storage.room, storage.room_for, arithmetic.mac_energy_pj, arithmetic.macro_energy_pj, drawn_pj),
    *(arithmetic.step_cycles, arithmetic.kept_steps, arithmetic.rounds),
    *(
        boundary.uneven_cycles,
        timing.loads_of,
        timing.timed,
        timing.single_waits,
        timing.buffered_pace,
        timing.add_cut,
        timing.total_cycles,
        timing.beyond,
    ),
    *(space.least_factor, space.useful, space.admissible, space.temporal_size),
):
    kernel(shared)


def _remembered_tiled(window: MemoWindow, length: Block) -> tuple[int, int]:
    key = (min(length.outputs, window.outputs) - 1) * window.kernel + min(length.taps, window.kernel)
    memo = window.tiled_memo[key * MIXER >> 40 & MEMO_SLOTS - 1]
    if memo.key != key:
        memo.key = key
        memo.first, memo.second = windows.count_tiled(window, length)
    return memo.first, memo.second


def _remembered_fresh(window: MemoWindow, slide: Slide) -> int:
    key = 4 * slide.run + 2 * slide.along_taps + slide.shared
    for length in (slide.child, slide.group, slide.step):
        key = (key * MIXER + length.outputs) * MIXER + length.taps
    memo = window.fresh_memo[key * MIXER >> 40 & MEMO_SLOTS - 1]
    if memo.key != key:
        memo.key, memo.first = key, windows.count_fresh(window, slide)
    return memo.first


overload(windows.tiled, jit_options=INNER, strict=False)(lambda window, length: _remembered_tiled)
overload(windows.fresh, jit_options=INNER, strict=False)(lambda window, slide: _remembered_fresh)
