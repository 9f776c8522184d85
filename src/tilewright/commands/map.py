"""`map`: the best plan for a network."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, overload

from tilewright.commands.arguments import Bits, Sizes, check_threads, checked, parse_bits, parse_choice, parse_sizes
from tilewright.commands.planning import schedule_of
from tilewright.commands.sparsity import Densities, checked_for, parse_sparsity, sparsified
from tilewright.errors import UserError, located
from tilewright.formats.constraints import Pins
from tilewright.formats.design import load_design
from tilewright.formats.hardware import Arch
from tilewright.formats.workloads import Workload, load_network
from tilewright.plan.result import Comparison, Result, Settings, find_layer
from tilewright.search import Objective, default_schedule, plan_network, prepare

STRATEGIES = ("exact", "exhaustive", "stationary", "reuse", "iterative")
Progress = Callable[[int, int], None]


@overload
def map(workload: Workload, arch: Arch, **options: Any) -> Result: ...
@overload
def map(workload: Workload, arch: list[Any] | tuple[Arch, ...], **options: Any) -> Comparison: ...
@checked  # type: ignore[misc]
def map(
    workload: Workload,
    arch: Arch | list[Arch] | tuple[Arch, ...],
    *,
    objective: str = "edp",
    constraints: Pins = None,
    search: str = "exact",
    even: bool = False,
    layerwise: bool = False,
    resident: bool = False,
    fuse: bool = False,
    time_limit: float | None = None,
    threads: int | None = None,
    size: Sizes = None,
    bits: Bits = None,
    sparsity: Densities = None,
    input: Any = None,
    layer: str | int | None = None,
    example_inputs: object = None,
    progress: Progress | None = None,
    on_compile: Callable[[], None] = lambda: None,
) -> Result | Comparison:
    """Map a workload onto an accelerator, or onto each of a list of them.

    `layer` chooses the layer that the result describes in full. A PyTorch module needs `example_inputs`.
    `input` is an array, or a file of NumPy's, on which `sparsity="measured"` finds the activations' zeros.
    `progress(done, total)` follows the search, and `on_compile()` is called if it must first be compiled.
    """
    densities = parse_sparsity(sparsity)
    settings = Settings(
        size=parse_sizes(size),
        bits=parse_bits(bits),
        objective=parse_choice(objective, list(Objective), "--objective"),
        search=parse_choice(search, STRATEGIES, "--search"),
        even=even,
        constrained=constraints is not None,
        sparsity=str(densities),
    )
    if time_limit is not None and not time_limit > 0:
        raise UserError(f"--time-limit is {time_limit:g}. Give more than zero seconds.")
    check_threads(threads)
    asked, accelerators = schedule_of(layerwise, resident, fuse), arch if isinstance(arch, list | tuple) else [arch]
    if not accelerators:
        raise UserError("The list of accelerators is empty. Give at least one.")
    given = load_network(workload, settings.size, example_inputs).with_bits(settings.bits)
    given = sparsified(given, densities, input)
    designs = [load_design(given, each, constraints) for each in accelerators]
    designs = [design._replace(network=checked_for(design.network, design.hardware)) for design in designs]
    chosen = [None if layer is None else find_layer(design.network, layer) for design in designs]
    strategy, results = str(settings.search), []
    prepare(on_compile, strategy)
    for number, (network, hardware, rules) in enumerate(designs):
        schedule = asked or default_schedule(network, hardware, rules, strategy, even)
        with located(hardware.name) if len(designs) > 1 else nullcontext():
            plan = plan_network(
                network,
                hardware,
                schedule=schedule,
                objective=Objective(str(settings.objective)),
                rules=rules,
                strategy=strategy,
                even=even,
                time_limit=time_limit,
                threads=threads,
                progress=progress and _part_of(progress, number, len(designs)),
            )
        results.append(Result.of(plan, settings=replace(settings, schedule=str(schedule)), chosen=chosen[number]))
    return Comparison(tuple(results)) if isinstance(arch, list | tuple) else results[0]


def _part_of(progress: Progress, part: int, parts: int) -> Progress:
    return lambda done, total: progress(part * total + done, parts * total)
