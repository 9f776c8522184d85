"""`explore`: the best accelerators for an area, a power and a rate, and sweeps of one's own."""

import math
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from os import PathLike
from typing import cast

from tilewright import search
from tilewright.commands import explore_options as options
from tilewright.commands.arguments import Bits, Sizes, checked, parse_bits, parse_choice, parse_sizes
from tilewright.commands.planning import schedule_of
from tilewright.commands.sparsity import Asked, Densities, checked_for, parse_sparsity, sparsified
from tilewright.errors import UserError, collected_notes
from tilewright.explore.analysis.baseline import check_pool, rebuilt_baseline
from tilewright.explore.analysis.robustness import robustness
from tilewright.explore.analysis.sensitivity import doublings, limits
from tilewright.explore.analysis.sweep import variants
from tilewright.explore.designs.generation import AREA_DECIMALS, Designs, check_unrollings, generate, with_widths
from tilewright.explore.questions import check_met, examined, searched, swept
from tilewright.explore.results import Answers, Exploration, Unfinished
from tilewright.explore.runs.store import open_store
from tilewright.explore.runs.workers import cluster_workers, local_workers
from tilewright.explore.search.explorer import Explorer
from tilewright.explore.search.incumbents import Point
from tilewright.explore.search.mix import Mix
from tilewright.explore.search.pruning import Progress
from tilewright.formats.documents import Source, dump_yaml
from tilewright.formats.hardware import Arch, hardware_to_dict, load_hardware
from tilewright.formats.output import write_whole
from tilewright.formats.space import load_space
from tilewright.formats.workloads import Workload, load_network
from tilewright.hardware import Hardware
from tilewright.hardware.estimates import sized_for
from tilewright.hardware.space import Space
from tilewright.mapping import precision_of
from tilewright.precision import Widths
from tilewright.search import Objective
from tilewright.workload import widths as network_widths

DEFAULT_SPACE = "edge"


@checked
def explore(
    workloads: Workload | list[Workload],
    space: Source | Space | dict[str, object] | None = None,
    area: str | float | None = None,
    *,
    power: str | float | None = None,
    rate: str | float | None = None,
    node: str | None = None,
    clock: str | None = None,
    weights: Sequence[float] | str | None = None,
    objective: str = "edp",
    layerwise: bool = False,
    resident: bool = False,
    fuse: bool = False,
    best: bool = False,
    pick: int | None = None,
    arch: Arch | None = None,
    vary: options.Vary = None,
    explain: bool = False,
    baseline: Arch | None = None,
    save: Source | None = None,
    store: Source | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    effort: str | float | None = None,
    time_limit: float | None = None,
    size: Sizes = None,
    bits: Bits = None,
    sparsity: Densities = None,
    progress: Progress | None = None,
    on_compile: Callable[[], None] = lambda: None,
) -> Exploration:
    """Find the Pareto front of area, energy and cycles among a space's designs, for one workload or a list.

    `area` is the budget, as text with a unit or in mm². Designs must run `rate` inferences a second within `power`, as
    text or in watts. The chosen design is row `pick` of the front, `arch`, or else the best under the objective;
    `explain`, `baseline` and `save` are about it. With `best`, only the best design is sought, which is quicker.
    `vary` sweeps keys of `arch` instead, like `{"sram.size": ["64 KiB", "1 MiB"]}`.
    An error after the search has the `result` so far.
    """
    goal = Objective(parse_choice(objective, list(Objective), "--objective"))
    schedule, varied = schedule_of(layerwise, resident, fuse), options.parse_varied(vary)
    requirement, seconds = options.parse_requirement(power, rate), options.parse_effort(effort)
    options.check_combination(
        area=area, power=power, rate=rate, node=node, clock=clock, best=best, pick=pick, arch=arch,
        vary=varied or None, baseline=baseline, workers=workers, scheduler=scheduler,
    )  # fmt: skip
    options.check_numbers(pick, time_limit)
    densities = parse_sparsity(sparsity)
    listed, sizes, widths = _listed(workloads), parse_sizes(size), parse_bits(bits)
    options.check_files(save, store, space, arch, baseline, *listed)
    budget_mm2, factors = (
        None if area is None else options.parse_budget(area),
        options.parse_weights(weights, len(listed)),
    )
    with collected_notes() as notes:
        mix = Mix(
            [sparsified(network_widths.with_widths(load_network(x, sizes), widths), densities) for x in listed], factors
        )
        layers = [layer for network in mix.networks for layer in network.layers]

        def adapted(hardware: Hardware) -> Hardware:
            if hardware.chips > 1:
                raise UserError(f"explore sizes one chip, and {hardware.name} has {hardware.chips}. Give it one.")
            for network in mix.networks:
                checked_for(network, hardware)
            hardware = sized_for(hardware, (precision_of(layer, hardware) for layer in layers if layer.macs))
            return replace(hardware, schedule=schedule or hardware.schedule)

        given, shape = (None if x is None else load_hardware(x) for x in (arch, baseline))
        sweep = (
            [x._replace(hardware=adapted(x.hardware)) for x in variants(arch, given, varied)]
            if arch and given and varied
            else []
        )
        given, shape = given and adapted(given), shape and adapted(shape)
    loaded = with_widths(
        load_space(DEFAULT_SPACE if space is None else space, node=node, clock=clock), widths.precision, layers
    )
    loaded, designs = replace(loaded, schedule=schedule or loaded.schedule), None
    if not sweep and (budget_mm2 or not given):
        check_unrollings(loaded, layers)
        designs = generate(loaded, budget_mm2 or math.inf)
    _check_clocks(requirement.binds, [x.hardware for x in sweep] or [given, loaded if designs else None])
    if pick is not None and pick > (most := len(designs or sweep)):
        raise UserError(f"--pick is {pick} and the front has at most {most:,} designs. Give one of its rows.")
    for network in mix.networks:
        notes += checked_for(replace(network, notes=()), given or cast(Designs, designs).hardware(0)).notes
    if shape:
        check_pool(shape, loaded, _area_of(given or cast(Designs, designs).hardware(-1)))
    with ExitStack() as stack:
        kept = stack.enter_context(open_store(store))
        search.prepare(on_compile)
        pool = stack.enter_context(local_workers(workers) if scheduler is None else cluster_workers(scheduler))
        explorer = Explorer(
            mix, goal, time_limit, kept, pool, progress or (lambda done, total: None), requirement, seconds
        )
        start = time.perf_counter()
        if designs:
            result = searched(explorer, designs, budget_mm2, best, given)
        else:
            result = swept(explorer, sweep, budget_mm2) if sweep else examined(explorer, cast(Hardware, given))
        result = replace(result, search_seconds=time.perf_counter() - start, notes=tuple(notes))
        with _keeping(result):
            if pick is not None and (result.pareto or sweep):
                result = replace(result, chosen=_picked(result, pick))
            elif sweep or not given:
                check_met(result)
        header = _commands(listed, save, goal, sizes, widths, densities, time_limit)
        try:
            if explain or (given and not sweep):
                with _keeping(result):
                    result = replace(result, answers=_answers(explorer, result.chosen.hardware, designs, budget_mm2))
            if shape:
                with _keeping(result):
                    result = replace(result, baseline=rebuilt_baseline(explorer, shape, loaded, result.chosen.area_mm2))
        except Unfinished:
            _save(result, save, header)
            raise
    _save(result, save, header)
    return result


@contextmanager
def _keeping(result: Exploration) -> Iterator[None]:
    """Let a mistake that shows after the search carry its result."""
    try:
        yield
    except UserError as error:
        unfinished = Unfinished(str(error))
        unfinished.result = result
        raise unfinished from error


def _listed(workloads: Workload) -> list[Workload]:
    pair = isinstance(workloads, tuple) and workloads and callable(workloads[0])  # a module with its inputs
    listed = list(workloads) if isinstance(workloads, list | tuple) and not pair else [workloads]
    if not listed:
        raise UserError("The list of workloads is empty. Give at least one.")
    return listed


def _check_clocks(needed: bool, chips: Sequence[Hardware | Space | None]) -> None:
    for chip in chips:
        if needed and chip and not chip.clock_hz:
            raise UserError(
                f"--power and --rate need a clock, and {chip.name} has none. Add one, like `clock: 500 MHz`."
            )


def _picked(result: Exploration, pick: int) -> Point:
    rows = [variant.point for variant in result.sweep] or list(result.pareto)
    if pick > len(rows):
        raise UserError(f"--pick is {pick} and the front has {len(rows)} designs. Give 1 to {len(rows)}.")
    if not (point := rows[pick - 1]):
        raise UserError(f"--pick is {pick}, and the workload does not fit that row. Give another.")
    return point


def _area_of(hardware: Hardware) -> float:
    if not hardware.area_mm2:
        raise UserError(f"{hardware.name} has no area to match. Give its file a node, or the areas of its parts.")
    return round(hardware.area_mm2, AREA_DECIMALS)


def _answers(explorer: Explorer, hardware: Hardware, designs: Designs | None, budget_mm2: float | None) -> Answers:
    trials = robustness(explorer, hardware, None if designs is None else designs.space, budget_mm2 or math.inf)
    return Answers(limits(explorer, hardware), doublings(explorer, hardware), trials)


def _commands(
    workloads: Sequence[Workload],
    path: Source | None,
    goal: Objective,
    sizes: dict[str, int],
    bits: Widths,
    densities: Asked,
    seconds: float | None,
) -> str:
    """A comment with the commands that give a saved design's figures again."""
    flags = {
        "--arch": str(path),
        "--objective": "" if goal is Objective.EDP else str(goal),
        "--size": ",".join(f"{name}={size}" for name, size in sizes.items()),
        "--bits": ",".join(f"{name}={width}" for name, width in bits._asdict().items() if width),
        "--sparsity": str(densities),
        "--time-limit": f"{seconds:g}" if seconds else "",
    }
    words = [word for flag, value in flags.items() if value for word in (flag, value)]
    names = (str(workload) if isinstance(workload, str | PathLike) else "WORKLOAD" for workload in workloads)
    lines = (shlex.join(["tilewright", "map", name, *words]) for name in names)
    printable = ("".join(char if char.isprintable() else " " for char in line) for line in lines)
    return "# Its figures come from:\n" + "".join(f"#   {line}\n" for line in printable)


def _save(result: Exploration, path: Source | None, header: str) -> None:
    if path is not None:
        with _keeping(result):
            write_whole(path, header + dump_yaml(hardware_to_dict(result.chosen.hardware)))
