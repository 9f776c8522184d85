"""`explore`: the best accelerators for an area budget."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import cast

from tilewright import search
from tilewright.commands.arguments import Bits, Sizes, checked, parse_bits, parse_choice, parse_sizes
from tilewright.errors import DoesNotFit, UserError, located
from tilewright.explore.analysis.baseline import check_pool, rebuilt_baseline
from tilewright.explore.analysis.robustness import robustness
from tilewright.explore.analysis.sensitivity import doublings, limits
from tilewright.explore.designs.generation import AREA_DECIMALS, Designs, check_unrollings, generate, with_widths
from tilewright.explore.results import Answers, Exploration, Unfinished
from tilewright.explore.runs.store import open_store
from tilewright.explore.runs.workers import cluster_workers, local_workers
from tilewright.explore.search.explorer import Explorer
from tilewright.explore.search.incumbents import NoIncumbent, Point, best_of
from tilewright.explore.search.mix import Mix
from tilewright.explore.search.pruning import Progress, Tally
from tilewright.formats.documents import Source, dump_yaml
from tilewright.formats.hardware import Arch, hardware_to_dict, load_hardware
from tilewright.formats.output import check_writable, write_whole
from tilewright.formats.space import load_space
from tilewright.formats.workloads import Workload, load_network
from tilewright.hardware import Hardware
from tilewright.hardware.space import Space
from tilewright.search import Objective
from tilewright.units import parse_area

DEFAULT_SPACE = "edge"
LAYER_SECONDS = 10.0


@checked
def explore(
    workloads: Workload | list[Workload],
    space: Source | Space | dict[str, object] | None = None,
    area: str | float | None = None,
    *,
    weights: Sequence[float] | str | None = None,
    objective: str = "edp",
    best: bool = False,
    pick: int | None = None,
    arch: Arch | None = None,
    explain: bool = False,
    baseline: Arch | None = None,
    save: Source | None = None,
    store: Source | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    time_limit: float = LAYER_SECONDS,
    size: Sizes = None,
    bits: Bits = None,
    progress: Progress | None = None,
    on_compile: Callable[[], None] = lambda: None,
) -> Exploration:
    """Find the Pareto front of area, energy and cycles among a space's designs, for one workload or a list.

    `area` is the budget, as text with a unit or in mm². The chosen design is row `pick` of the front, `arch`, or else
    the best under the objective; `explain`, `baseline` and `save` are about it. Without an area nothing is searched.
    With `best`, only the best design is sought, which is quicker. An error after the search has the `result` so far.
    """
    goal = Objective(parse_choice(objective, list(Objective), "--objective"))
    _check_options(area, pick, arch, time_limit, workers, scheduler)
    _check_best(best, area, pick)
    _check_files(save, store, space, arch, baseline, *(workloads if isinstance(workloads, list) else [workloads]))
    mix = _mix(workloads, weights, size, bits)
    given, shape = (None if x is None else load_hardware(x) for x in (arch, baseline))
    loaded, budget_mm2 = load_space(DEFAULT_SPACE if space is None else space), None if area is None else _budget(area)
    loaded = with_widths(loaded, parse_bits(bits), mix.layers)
    designs = None if budget_mm2 is None else _designs(loaded, budget_mm2, mix, pick)
    if shape:
        check_pool(shape, loaded, _area_of(given or cast(Designs, designs).hardware(-1)))
    with ExitStack() as stack:
        kept = stack.enter_context(open_store(store))
        search.prepare(on_compile)
        pool = stack.enter_context(local_workers(workers) if scheduler is None else cluster_workers(scheduler))
        explorer = Explorer(mix, goal, time_limit, kept, pool, progress or (lambda done, total: None))
        result = _search(explorer, designs, budget_mm2, given, best)
        if pick is not None:
            with _keeping(result):
                result = replace(result, chosen=_picked(result.pareto, pick))
        try:
            if explain or given:
                with _keeping(result):
                    result = replace(result, answers=_answers(explorer, result.chosen.hardware, designs, budget_mm2))
            if shape:
                with _keeping(result):
                    result = replace(result, baseline=rebuilt_baseline(explorer, shape, loaded, result.chosen.area_mm2))
        except Unfinished:
            _save(result, save)
            raise
    _save(result, save)
    return result


def _designs(space: Space, budget_mm2: float, mix: Mix, pick: int | None) -> Designs:
    check_unrollings(space, mix.layers)
    designs = generate(space, budget_mm2)
    if pick is not None and pick > len(designs):
        raise UserError(f"--pick is {pick} and the front has at most {len(designs):,} designs. Give one of its rows.")
    return designs


def _search(
    explorer: Explorer, designs: Designs | None, budget_mm2: float | None, given: Hardware | None, best: bool
) -> Exploration:
    """A given design is priced first, so that one which does not fit costs no search."""
    chosen = _priced(explorer, given) if given else None
    start, mix = time.perf_counter(), explorer.mix
    front, tally = ((), Tally(NoIncumbent())) if designs is None else _front(explorer, designs, best)
    chosen = chosen or best_of(front, explorer.objective) or front[0]
    counts = tally.considered, tally.mapped, tally.layers_mapped, tally.layers_recalled, max(tally.gap, chosen.gap)
    asked = mix.networks, mix.network_weights, explorer.objective, designs.space.name if designs else None, budget_mm2
    return Exploration(*asked, *counts, front, chosen, None, None, time.perf_counter() - start, best)


@contextmanager
def _keeping(result: Exploration) -> Iterator[None]:
    """Let a mistake that shows after the search carry its result."""
    try:
        yield
    except UserError as error:
        unfinished = Unfinished(str(error))
        unfinished.result = result
        raise unfinished from error


def _save(result: Exploration, path: Source | None) -> None:
    if path is not None:
        with _keeping(result):
            write_whole(path, dump_yaml(hardware_to_dict(result.chosen.hardware)))


def _check_best(best: bool, area: object, pick: int | None) -> None:
    if best and area is None:
        raise UserError('--best searches a space. Give an area budget, like --area "2 mm2".')
    if best and pick is not None:
        raise UserError("--pick chooses a row of the front, and --best finds no front. Keep one.")


def _check_options(
    area: object, pick: int | None, arch: Arch | None, time_limit: float, workers: int | None, scheduler: str | None
) -> None:
    if area is None and arch is None:
        raise UserError('Give an area budget, like --area "2 mm2", or an accelerator to examine with --arch.')
    if pick is not None and arch is not None:
        raise UserError("--pick and --arch both choose a design. Keep one.")
    if pick is not None and pick < 1:
        raise UserError(f"--pick is {pick}. Give a row of the front, from 1.")
    if not time_limit > 0:
        raise UserError(f"--time-limit is {time_limit:g}. Give more than zero seconds.")
    if workers is not None and scheduler is not None:
        raise UserError("--workers counts local processes, and --scheduler uses the cluster's. Keep one.")


def _check_files(save: Source | None, store: Source | None, *inputs: object) -> None:
    """Checked first, so that no long search ends in a file that cannot be written."""
    if save is not None and Path(save).exists():
        raise UserError(f"--save: {save} exists already. Remove it, or give another name.")
    check_writable((save, store), inputs)


def _mix(workloads: Workload, weights: Sequence[float] | str | None, size: Sizes, bits: Bits) -> Mix:
    pair = isinstance(workloads, tuple) and workloads and callable(workloads[0])  # a module with its inputs
    listed = workloads if isinstance(workloads, list | tuple) and not pair else [workloads]
    if not listed:
        raise UserError("The list of workloads is empty. Give at least one.")
    given = [1] * len(listed) if weights is None else weights.split(",") if isinstance(weights, str) else weights
    if len(given) != len(listed):
        raise UserError(f"--weights has {len(given)} values for {len(listed)} workloads. Give one each, like 1,0.5.")
    factors, sizes = [_weight(weight) for weight in given], parse_sizes(size)
    return Mix([load_network(workload, sizes).with_bits(parse_bits(bits)) for workload in listed], factors)


def _weight(given: str | float) -> float:
    try:
        weight = float(given)
    except ValueError:
        weight = math.nan
    if not 1e-12 <= weight <= 1e12:
        raise UserError(f'--weights: "{given}" is not a weight. Give a number from 1e-12 to 1e12.')
    return int(weight) if weight.is_integer() else weight


def _budget(area: str | float) -> float:
    with located("--area"):
        budget_mm2 = parse_area(area) if isinstance(area, str) else float(area)
        if not 0 < budget_mm2 < math.inf:
            raise UserError(f'{area} is no budget. Give more than zero, like "2 mm2".')
    return budget_mm2


def _front(explorer: Explorer, designs: Designs, best: bool) -> tuple[tuple[Point, ...], Tally]:
    front: tuple[Point, ...]
    if best:
        point, tally = explorer.best(designs)
        front = (point,) if point else ()
    else:
        front, tally = explorer.front(designs)
    if not front:
        with located(f"No design of {designs.space.name} can run every layer. In the largest"):
            _priced(explorer, designs.hardware(len(designs) - 1))
    return front, tally


def _priced(explorer: Explorer, hardware: Hardware) -> Point:
    if point := explorer.points([hardware])[0]:
        return point
    # The mapper knows best why a layer does not fit.
    for network in explorer.mix.networks:
        search.map_network(network, hardware, objective=explorer.objective)
    raise DoesNotFit(f"A layer does not fit {hardware.name}. Enlarge its memories.")


def _picked(front: tuple[Point, ...], pick: int) -> Point:
    if pick > len(front):
        raise UserError(f"--pick is {pick} and the front has {len(front)} designs. Give 1 to {len(front)}.")
    return front[pick - 1]


def _area_of(hardware: Hardware) -> float:
    if not hardware.area_mm2:
        raise UserError(f"{hardware.name} has no area to match. Give its file a node, or the areas of its parts.")
    return round(hardware.area_mm2, AREA_DECIMALS)


def _answers(explorer: Explorer, hardware: Hardware, designs: Designs | None, budget_mm2: float | None) -> Answers:
    outcomes = robustness(explorer, hardware, None if designs is None else designs.space, budget_mm2 or math.inf)
    return Answers(limits(explorer, hardware), doublings(explorer, hardware), outcomes)
