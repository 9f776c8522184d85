"""A simulation for the terminal."""

from collections import Counter
from collections.abc import Iterator
from itertools import dropwhile, islice

from tilewright.report.tables import Row, Table, plain, table
from tilewright.tpu.results import LayerRun, Simulation
from tilewright.tpu.timeline import Cycles
from tilewright.units import (
    format_count,
    format_energy,
    format_frequency,
    format_power,
    format_share,
    format_size,
    format_time,
)

_WATCHED_SIDE = 8
_OUTPUTS = 4  # the rest, such as a model's caches, are in the JSON


def report(result: Simulation) -> list[str]:
    heading = plain(f"{result.name} on {result.machine.hardware.name}: {facts(result)}")
    return [heading, layer_table(result), summary(result)]


def facts(result: Simulation) -> str:
    machine = result.machine
    arrays = f"{machine.arrays} × " * (machine.arrays > 1)
    return (
        f"{arrays}{machine.rows} × {machine.columns}, {machine.dataflow.name.lower()}-stationary, {machine.number}, "
        f"{format_frequency(machine.clock_hz)}"
    )


def layer_table(result: Simulation) -> Table:
    header = ("Layer", "Operator", "MACs", "Cycles", "Active", "Stall", "Shift", "Other", "Energy")
    total = ("Total", "", format_count(result.macs), *_cycles(result.shares), format_energy(result.energy_pj))
    rows = (_row(layer, result.has_values) for layer in result.layers)
    return table((*header, *["Error"] * result.has_values), rows, align="ll", footer=total)


def summary(result: Simulation) -> str:
    return "\n".join(_summary(result))


def notes(result: Simulation) -> Iterator[str]:
    yield from map(plain, result.notes)
    if on_host := Counter(layer.op for layer in result.layers if layer.on_host):
        listed = ", ".join(f"{plain(op)} × {count}" for op, count in on_host.items())
        yield f"The host ran {listed}."


def cells(result: Simulation, cycles: int) -> Iterator[str]:
    """The array's top left corner. A working cell shows `stream × held → sum`, and an idle one what it holds."""
    for state in islice(dropwhile(lambda state: not state.busy.any(), result.cell_states), cycles):
        rows, columns = (range(min(side, _WATCHED_SIDE)) for side in state.busy.shape)
        grid = [
            [
                f"{state.stream[row, x]:g} × {state.held[row, x]:g} → {state.sums[row, x]:g}"
                if state.busy[row, x]
                else f"({state.held[row, x]:g} | {state.shadow[row, x]:g})"
                for x in columns
            ]
            for row in rows
        ]
        yield table((f"Cycle {state.cycle}", *columns), ((row, *grid[row]) for row in rows))


def _row(layer: LayerRun, has_values: bool) -> Row:
    op = f"{layer.op} (host)" if layer.on_host else layer.op
    error = ["" if layer.error is None else format_share(layer.error)] if has_values else []
    macs = format_count(layer.macs) if layer.macs else ""
    return layer.name, op, macs, *_cycles(layer.cycles), format_energy(layer.energy_pj), *error


def _cycles(cycles: Cycles) -> list[str]:
    return [f"{cycles.total:,}", *(format_share(part / cycles.total) if cycles.total else "" for part in cycles)]


def _summary(result: Simulation) -> Iterator[str]:
    machine = result.machine
    yield f"Time      {format_time(result.seconds)}, {result.tops:.3g} of {machine.peak_tops:.3g} TOPS"
    if power := result.power:
        yield f"Power     {format_power(1000 * power.watts)}"
    if result.plan and result.cycles:
        planned = result.plan.cycles
        yield f"Plan      {planned:,} cycles by the cost model ({planned / result.cycles - 1:+.1%})"
    if result.cycles:
        parts = zip(("array active", "weight stall", "weight shift", "other"), _cycles(result.shares)[1:], strict=True)
        yield f"Cycles    {', '.join(f'{share} {name}' for name, share in parts)}"
    if result.intensity is not None and machine.ridge:
        limit = "the weight memory" if result.intensity < machine.ridge else "the array"
        yield (
            f"Roofline  {result.intensity:,.1f} MACs per weight byte and the ridge is at {machine.ridge:,.0f}, "
            f"so {limit} sets a roof of {result.roof_tops:.3g} TOPS"
        )
    weights, host = (sum(sizes) for sizes in zip(*((x.weight_bytes, x.host_bytes) for x in result.layers), strict=True))
    yield f"Traffic   {format_size(8 * weights)} of weights, {format_size(8 * host)} over the host link"
    yield f"Accesses  {', '.join(f'{format_count(n)} in {plain(name)}' for name, n in result.accesses().items())}"
    yield f"Program   {len(result.program.instructions):,} instructions"
    for name, (error, rows, same_top) in islice(result.agreements.items() if result.has_values else (), _OUTPUTS):
        off = "is not finite" if error is None else f"is off by {format_share(error)} of its spread"
        top = f", and keeps its top class in {same_top:,} of {rows:,} row(s)" if rows else ""
        yield f"Output    {plain(name)} {off}{top}"
