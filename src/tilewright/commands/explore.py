"""`explore`: the best accelerators for an area, a power and a rate, and sweeps of one's own."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import cast

from tilewright import search
from tilewright.commands import explore_options as options
from tilewright.commands.arguments import Bits, Sizes, checked, parse_choice
from tilewright.commands.explore_workloads import Workloads, listed
from tilewright.commands.planning import schedule_of
from tilewright.commands.sparsity import Densities
from tilewright.errors import UserError, collected_notes, note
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
from tilewright.explore.search.pruning import Progress
from tilewright.formats import timeloop
from tilewright.formats.documents import Source, dump_yaml
from tilewright.formats.hardware import Arch, hardware_to_dict, load_hardware
from tilewright.formats.output import write_whole
from tilewright.formats.space import load_space
from tilewright.formats.workloads import Workload
from tilewright.hardware import Hardware
from tilewright.hardware.space import Space
from tilewright.search import Objective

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
    phase: str | None = None,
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
        space=None if space == DEFAULT_SPACE else space,
    )  # fmt: skip
    options.check_numbers(pick, time_limit)
    options.check_files(save, store, space, arch, baseline, *listed(workloads))
    budget_mm2 = None if area is None else options.parse_budget(area)
    with collected_notes() as notes:
        work = Workloads(listed(workloads), weights, size, bits, sparsity, phase)
        options.check_varied(varied, schedule, work.widths._asdict())
        given, shape = (None if x is None else _accelerator(x) for x in (arch, baseline))
        sweep = variants(arch, given, varied) if arch and given and varied else []
        sweep = [variant._replace(hardware=work.fitted(variant.hardware, schedule)) for variant in sweep]
        given, shape = (x and work.fitted(x, schedule) for x in (given, shape))
        loaded = load_space(DEFAULT_SPACE if space is None else space, node, clock)
        loaded = with_widths(replace(loaded, schedule=schedule or loaded.schedule), work.widths.precision, work.layers)
        designs = None
        if not sweep and (budget_mm2 or not given):
            check_unrollings(loaded, work.layers)
            designs = generate(loaded, budget_mm2 or math.inf)
            work.fitted(designs.hardware(0), schedule)
    _check_clocks(requirement.binds, [x.hardware for x in sweep] or [given, loaded if designs else None])
    if pick is not None and pick > (most := len(designs or sweep)):
        raise UserError(f"--pick is {pick} and the front has at most {most:,} designs. Give one of its rows.")
    if shape:
        check_pool(shape, loaded, _area_of(given or cast(Designs, designs).hardware(-1)))
    with ExitStack() as stack:
        kept = stack.enter_context(open_store(store))
        search.prepare(on_compile)
        pool = stack.enter_context(local_workers(workers) if scheduler is None else cluster_workers(scheduler))
        explorer = Explorer(
            work.mix, goal, time_limit, kept, pool, progress or (lambda done, total: None), requirement, seconds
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
        flags: dict[str, object] = {
            "--arch": save,
            "--objective": goal is not Objective.EDP and goal,
            "--time-limit": time_limit,
        }
        header = work.commands(flags)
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


def _accelerator(arch: Arch) -> Hardware:
    if timeloop.specification(arch):
        note("explore takes Timeloop's architecture without its constraints, so `map` may give other figures.")
    return load_hardware(arch)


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


def _save(result: Exploration, path: Source | None, header: str) -> None:
    if path is not None:
        with _keeping(result):
            write_whole(path, header + dump_yaml(hardware_to_dict(result.chosen.hardware)))
