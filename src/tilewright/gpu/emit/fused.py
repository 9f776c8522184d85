"""A fused group as a Triton kernel with its launcher."""

import math
from collections.abc import Sequence

from tilewright.gpu.emit.formulas import Coordinate, access, address, reader, statements
from tilewright.gpu.emit.rendering import filled, header
from tilewright.gpu.fused.attention import SCORES, Attention
from tilewright.gpu.fused.group import power_of_two
from tilewright.gpu.fused.schedule import FusedSchedule
from tilewright.workload import Expr


def fused_source(schedule: FusedSchedule, comments: Sequence[str] = ()) -> str:
    group, gpu = schedule.group, schedule.gpu
    sources = [f"{name} is the model's {x.source}." for name, x in group.inputs.items() if x.source]
    title = f"{group.name}: {group.summary}" if group.layers else group.summary
    pointers = {name: name for name in group.inputs}
    return filled(
        group.template,
        header=header(title, gpu, group.number, [*comments, *sources], schedule.nest.splitlines()),
        group=group,
        number=group.number,
        config=schedule.config,
        block=schedule.block,
        gpu=gpu,
        at=lambda value, limit=0, tile=1: Coordinate(value, f"{value} < {limit}" if limit % tile else ""),
        when=Coordinate,
        access=access,
        address=address,
        formula=lambda value, result, *place: "\n".join(statements(value, result, reader(pointers, place))),
        power_of_two=power_of_two,
        logits=_in_base_two(group.logits) if isinstance(group, Attention) else None,
    )


def _in_base_two(logits: Expr) -> Expr:
    """The GPU's power is that of two. A constant scale takes the factor in."""
    match logits:
        case Expr("mul", (str(), float() as scale)) | Expr("mul", (float() as scale, str())):
            return Expr("mul", (SCORES, scale * math.log2(math.e)))
    return Expr("mul", (logits, math.log2(math.e)))
