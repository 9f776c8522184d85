"""A kernel's choice for the terminal."""

from tilewright.gpu.epilogue import described
from tilewright.gpu.fused.schedule import FusedSchedule
from tilewright.gpu.product import BATCH, COLUMNS, DEPTH, ROWS, Product
from tilewright.gpu.ranking import Ranked
from tilewright.gpu.result import Kernel
from tilewright.report.tables import Row, Table, plain, table
from tilewright.units import format_time

SHOWN = 5


def report(result: Kernel, top: int | None = None, all_steps: bool = False) -> list[str]:
    nests = [f"{nest.step}:\n{nest}" for nest in result.steps if all_steps] or [str(result.schedule.nest)]
    return [heading(result), ranking_table(result, top), "\n".join(result.explanation), *nests]


def heading(result: Kernel) -> str:
    schedule = result.schedule
    if isinstance(schedule, FusedSchedule):
        work = f"{plain(schedule.group.name)}\n{plain(schedule.group.summary)} in {schedule.group.number.name}"
    else:
        work = _product(schedule.product)
    ranking = f"{result.considered:,} configurations ranked in {format_time(result.ranking_seconds)}"
    return f"{work} on {plain(schedule.gpu.name)}: {ranking}"


def _product(product: Product) -> str:
    shape = " × ".join(str(product.extent(side)) for side in (ROWS, COLUMNS, DEPTH))
    batch = product.extent(BATCH)
    return (
        f"{plain(product.original.name)}: {plain(product.original)}\n"
        f"{f'{batch} products' if batch > 1 else 'A product'} of {shape} in {product.number.name}"
        f"{''.join(f', {described(step)}' for step in product.epilogue)}"
    )


def ranking_table(result: Kernel, top: int | None) -> Table:
    timed = sum(x.measured_us is not None for x in result.ranked)
    header = ("#", "Tile", "Warps", "Stages", "Loads", "Split", "Limit", "Predicted", *["Measured"] * bool(timed))
    rows = [_row(number, x) for number, x in enumerate(result.ranked[: top or timed or SHOWN], 1)]
    return table(header, rows, align="rlrrlrl")


def _row(number: int, ranked: Ranked) -> Row:
    config = ranked.config
    times = (format_time(time / 1e6) for time in (ranked.predicted_us, ranked.measured_us) if time is not None)
    return number, "×".join(map(str, config[:3])), *config[3:], ranked.bottleneck, *times
