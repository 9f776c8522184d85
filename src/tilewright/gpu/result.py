"""The result of `kernel`: the source, the ranking that chose it, the steps that built it, and why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tilewright.formats.fields import FORMAT
from tilewright.formats.mappings import mapping_to_dict
from tilewright.gpu.emit.addressing import ARGUMENTS
from tilewright.gpu.product import BATCH, COLUMNS, DEPTH, ROWS
from tilewright.gpu.ranking import LIMITS, Ranked
from tilewright.gpu.schedule import Schedule
from tilewright.gpu.tensorize import Nest
from tilewright.units import format_count, format_size, format_time
from tilewright.viewable import Viewable


@dataclass(frozen=True)
class Kernel(Viewable):
    """`ranked` runs from the best: by measured time as far as there is one, then by predicted time."""

    source: str
    schedule: Schedule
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
        product, gpu = self.schedule.product, self.schedule.gpu
        sides = {"batch": BATCH, "m": ROWS, "n": COLUMNS, "k": DEPTH}
        return {
            "format": FORMAT,
            "layer": product.original.name,
            "einsum": str(product.original),
            "product": {name: product.extent(side) for name, side in sides.items()},
            "tensors": {
                ARGUMENTS[name]: {"shape": list(view.shape), "strides": list(view.strides)}
                for name, view in product.views.items()
            },
            "gpu": gpu.name,
            "fitted": gpu.fitted,
            "emit": self.schedule.emit,
            "dtype": product.number.name,
            "epilogue": list(product.epilogue),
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


def _ranked_to_dict(ranked: Ranked) -> dict[str, object]:
    config = {key: value for key, value in ranked.config._asdict().items() if key != "split_k" or value != 1}
    measured = {} if ranked.measured_us is None else {"measured_us": ranked.measured_us}
    return config | {"predicted_us": ranked.predicted_us, "bottleneck": ranked.bottleneck} | measured


def explain(schedule: Schedule, chosen: Ranked, ranked: Sequence[Ranked]) -> Iterator[str]:
    """Why a configuration is good, in sentences."""
    product, gpu, plan = schedule.product, schedule.gpu, schedule.plan
    yield f"Configuration: {plan.config}."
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
    if schedule.nest.intrinsic is None:
        yield "It is the schedule chosen for Tensor Cores, run without them."
        return
    limits = sorted(zip(chosen.limits_us, LIMITS, strict=True), reverse=True)[:3]
    unit = "OP/s" if product.number.is_integer else "FLOP/s"
    rate = format_count(2e6 * product.layer.iterations / chosen.predicted_us, unit)
    yield (
        f"Predicted {_time(chosen.predicted_us)}, {rate}. The tightest limits, each by itself: "
        f"{', '.join(f'{name} {_time(time)}' for time, name in limits)}."
    )
    if other := next((x for x in ranked if x.config[:2] != plan.config[:2]), None):
        yield (
            f"The best with another tile, {other.config.block_m}×{other.config.block_n}, is predicted at "
            f"{_time(other.predicted_us)}, limited by {other.bottleneck}."
        )
    if chosen.measured_us is not None:
        yield f"Measured {_time(chosen.measured_us)} on this GPU, and checked against PyTorch."


def _time(microseconds: float) -> str:
    return format_time(microseconds / 1e6)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
