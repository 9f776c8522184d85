"""What people ask first of a language model: its times, its rate, its energy and its memory."""

from collections.abc import Iterator, Sequence

from tilewright.plan.mesh import Demand
from tilewright.plan.result import Result
from tilewright.report import limits
from tilewright.report.tables import Table, plain, table
from tilewright.units import format_energy, format_share, format_size, format_time

_TIMES = {"prefill": "Time to the first token", "decode": "Time for each further token"}


def answer(results: Sequence[Result]) -> Iterator[str]:
    """Nothing for other networks."""
    if tokens := results[0].tokens:
        yield plain(f"{results[0].network.name}: batch {tokens.batch:,}, sequence {tokens.sequence:,}")
        yield answer_table(results)


def answer_table(results: Sequence[Result]) -> Table:
    columns = [_column(result) for result in results]
    figures = dict.fromkeys([*_TIMES.values(), *(figure for column in columns for figure in column)])
    rows = [(x, *(column.get(x, "") for column in columns)) for x in figures if any(x in own for own in columns)]
    return table(("", *map(label, results)), rows, align="l" * (len(results) + 1))


def label(result: Result) -> str:
    return f"{result.tokens.phase.title() if result.tokens else 'All'} on {chips(result)}"


def chips(result: Result) -> str:
    hardware = result.hardware
    return f"{hardware.chips:,} × {hardware.name}" if hardware.chips > 1 else hardware.name


def spread_lines(result: Result) -> Iterator[str]:
    if result.spread and result.hardware.chips > 1:
        yield f"Split: {result.spread}. Cycles and loops are one chip's; energy and accesses are those of all."
        yield from (f"Each chip's {x.memory}: {_use(x)}." for x in result.spread.demands if not result.tokens)


def _column(result: Result) -> dict[str, str]:
    assert result.tokens and result.service and result.spread
    seconds, rate, joules = result.service
    causes = [f"{x} {format_share(share)}" for x, share in limits.causes(result)]
    column = {
        _TIMES[result.tokens.phase]: format_time(seconds) if seconds else f"{result.cycles:,} cycles",
        "Tokens a second": "-" if rate is None else f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}",
        "Energy a token": format_energy(joules * 1e12),
    }
    for demand in result.spread.demands:
        column[f"Memory on each chip: {demand.memory}"] = _use(demand)
    for name in ("weights", "caches", "activations"):
        column[f"  {name}"] = format_size(sum(getattr(demand, name) for demand in result.spread.demands))
    if result.hardware.chips > 1:
        column["Split"] = str(result.spread)
    return column | dict(zip(("Limited by", "  and by"), causes, strict=False))


def _use(demand: Demand) -> str:
    return format_size(demand.bits) + (f" of {format_size(demand.size_bits)}" if demand.size_bits else "")
