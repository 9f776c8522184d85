"""The back ends: a schedule as source text."""

from collections.abc import Sequence

from tilewright.gpu.emit.cuda import cuda_source
from tilewright.gpu.emit.fused import fused_source
from tilewright.gpu.emit.triton import triton_source
from tilewright.gpu.fused.schedule import FusedSchedule
from tilewright.gpu.schedule import Schedule


def source_of(schedule: Schedule | FusedSchedule, comments: Sequence[str] = ()) -> str:
    """A file that stands alone, with `comments` and the loop nest at its top."""
    if isinstance(schedule, FusedSchedule):
        return fused_source(schedule, comments)
    return (cuda_source if schedule.emit == "cuda" else triton_source)(schedule, comments)
