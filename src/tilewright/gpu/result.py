"""The result of `kernel`: the source, the ranking that chose it, the steps that built it, and why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tilewright.formats.fields import FORMAT
from tilewright.formats.mappings import mapping_to_dict
from tilewright.gpu.emit.addressing import ARGUMENTS
from tilewright.gpu.epilogue import described
from tilewright.gpu.fused.group import Group
from tilewright.gpu.fused.schedule import FusedSchedule
from tilewright.gpu.product import BATCH, COLUMNS, DEPTH, ROWS, Product
from tilewright.gpu.ranking import LIMITS, Ranked
from tilewright.gpu.schedule import Schedule
from tilewright.gpu.tensorize import Nest
from tilewright.units import format_count, format_size, format_time
from tilewright.viewable import Viewable


@dataclass(frozen=True)
class Kernel(Viewable):
    """`ranked` runs from the best: by measured time as far as there is one, then by predicted time."""

    source: str
    schedule: Schedule | FusedSchedule
    chosen: Ranked
    ranked: tuple[Ranked, ...]
    considered: int
    ranking_seconds: float
    explanation: tuple[str, ...]
    notes: tuple[str, ...] = ()

    @property
    def steps(self) -> tuple[Nest, ...]:
        return self.schedule.steps

    def to_dict(self) -> dict[str, object]:
        schedule = self.schedule
        return {
            "format": FORMAT,
            **(
                _group_to_dict(schedule.group)
                if isinstance(schedule, FusedSchedule)
                else _product_to_dict(schedule.product)
            ),
            "gpu": schedule.gpu.name,
            "fitted": schedule.gpu.fitted and isinstance(schedule, Schedule),
            "emit": schedule.emit,
            "chosen": _ranked_to_dict(self.chosen)
            | {"limits_us": dict(zip(LIMITS, self.chosen.limits_us, strict=True))},
            "ranked": list(map(_ranked_to_dict, self.ranked)),
            "considered": self.considered,
            "ranking_seconds": self.ranking_seconds,
            "steps": [
                {"step": nest.step, "nest": nest.lines(), "mapping": mapping_to_dict(nest.mapping, nest.hardware)}
                for nest in self.steps
            ],
            "explanation": list(self.explanation),
            "notes": list(self.notes),
            "source": self.source,
        }


def _product_to_dict(product: Product) -> dict[str, object]:
    sides = {"batch": BATCH, "m": ROWS, "n": COLUMNS, "k": DEPTH}
    return {
        "layer": product.original.name,
        "layers": [product.original.name],
        "einsum": str(product.original),
        "product": {name: product.extent(side) for name, side in sides.items()},
        "tensors": {
            ARGUMENTS[name]: {"shape": list(view.shape), "strides": list(view.strides)}
            for name, view in product.views.items()
        },
        "dtype": product.number.name,
        "epilogue": list(map(described, product.epilogue)),
    }


def _group_to_dict(group: Group) -> dict[str, object]:
    tensors = group.inputs | group.outputs
    return {
        "layer": group.layers[0].name,
        "layers": [layer.name for layer in group.layers],
        "summary": group.summary,
        "tensors": {name: {"shape": list(x.shape), "strides": list(x.strides)} for name, x in tensors.items()},
        "dtype": group.number.name,
    }


def _ranked_to_dict(ranked: Ranked) -> dict[str, object]:
    config = {key: value for key, value in ranked.config._asdict().items() if key != "split_k" or value != 1}
    measured = {} if ranked.measured_us is None else {"measured_us": ranked.measured_us}
    return config | {"predicted_us": ranked.predicted_us, "bottleneck": ranked.bottleneck} | measured


def explain(schedule: Schedule | FusedSchedule, chosen: Ranked, ranked: Sequence[Ranked]) -> Iterator[str]:
    """Why a configuration is good, in sentences."""
    yield f"Configuration: {schedule.config}."
    if isinstance(schedule, FusedSchedule):
        yield from _of_group(schedule)
        yield from _times(chosen, ranked, schedule.group.macs, "FLOP/s")
        return
    yield from _of_product(schedule)
    if schedule.nest.intrinsic is None:
        yield "It is the schedule chosen for Tensor Cores, run without them."
        return
    product = schedule.product
    yield from _times(chosen, ranked, product.layer.iterations, "OP/s" if product.number.is_integer else "FLOP/s")


def _of_group(schedule: FusedSchedule) -> Iterator[str]:
    block, gpu, occupancy = schedule.block, schedule.gpu, schedule.occupancy
    yield (
        f"{_counted(block.tiles, 'block')} of {_counted(round(block.steps), 'step')} on average: "
        f"{block.tiles / (gpu.sms * occupancy):.2f} waves on {gpu.sms} SMs that hold {_counted(occupancy, 'block')} "
        f"of {format_size(8 * schedule.shared_bytes)}."
    )
    if schedule.config.split_k > 1:
        yield "The queries alone would leave SMs idle, so the keys are split and a second kernel joins the parts."


def _of_product(schedule: Schedule) -> Iterator[str]:
    product, gpu, plan = schedule.product, schedule.gpu, schedule.plan
    slots = gpu.sms * plan.occupancy
    blocks = f"{schedule.blocks:,} persistent blocks" if plan.persistent else "one block each"
    yield (
        f"{_counted(plan.tiles, 'tile')} of {_counted(plan.steps, 'step')}, {blocks}: {plan.tiles / slots:.2f} waves "
        f"on {gpu.sms} SMs that hold {_counted(plan.occupancy, 'block')} of {format_size(8 * plan.shared_bytes)}."
    )
    if plan.config.split_k > 1:
        yield (
            f"The output alone has {_counted(plan.tiles // plan.config.split_k, 'tile')}, which would leave SMs idle, "
            "so the reduction is split and a second kernel adds the parts."
        )
    if (useful := product.layer.iterations / schedule.nest.layer.iterations) < 0.95:
        yield f"{1 - useful:.0%} of the multiplications are of the zeros that fill short tiles."
    vectors = plan.tile.rows.vectors + plan.tile.columns.vectors + plan.depth.vectors
    if plan.config.loads == "pointer" and set(vectors) != {"I", "W"}:
        yield "Elements are fetched one by one, which is slow: an input has no aligned runs along the tile."


def _times(chosen: Ranked, ranked: Sequence[Ranked], macs: int, unit: str) -> Iterator[str]:
    limits = sorted(zip(chosen.limits_us, LIMITS, strict=True), reverse=True)[:3]
    rate = format_count(2e6 * macs / chosen.predicted_us, unit)
    yield (
        f"Predicted {_time(chosen.predicted_us)}, {rate}. The tightest limits, each by itself: "
        f"{', '.join(f'{name} {_time(time)}' for time, name in limits)}."
    )
    if other := next((x for x in ranked if x.config[:2] != chosen.config[:2]), None):
        yield (
            f"The best with another tile, {other.config.block_m}×{other.config.block_n}, is predicted at "
            f"{_time(other.predicted_us)}, limited by {other.bottleneck}."
        )
    if chosen.measured_us is not None:
        yield f"Measured {_time(chosen.measured_us)} on this GPU, and checked against fp32."


def _time(microseconds: float) -> str:
    return format_time(microseconds / 1e6)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
