"""`map`: the best mapping of each layer of a network."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, overload

from tilewright.commands.arguments import Bits, Sizes, check_threads, checked, parse_bits, parse_choice, parse_sizes
from tilewright.errors import UserError, located
from tilewright.formats.constraints import Pins, load_rules
from tilewright.formats.hardware import Arch, load_hardware
from tilewright.formats.workloads import Workload, load_network
from tilewright.plan import Plan
from tilewright.plan.result import Comparison, Result, Settings, find_layer
from tilewright.search import Objective, map_network, prepare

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
    resident: bool = False,
    time_limit: float | None = None,
    threads: int | None = None,
    size: Sizes = None,
    bits: Bits = None,
    layer: str | int | None = None,
    example_inputs: object = None,
    progress: Progress | None = None,
    on_compile: Callable[[], None] = lambda: None,
) -> Result | Comparison:
    """Map a workload onto an accelerator, or onto each of a list of them.

    `layer` chooses the layer that the result describes in full. A PyTorch module needs `example_inputs`.
    `progress(done, total)` follows the search, and `on_compile()` is called if it must first be compiled.
    """
    settings = Settings(
        size=parse_sizes(size),
        bits=parse_bits(bits),
        objective=parse_choice(objective, list(Objective), "--objective"),
        search=parse_choice(search, STRATEGIES, "--search"),
        even=even,
        resident=resident,
        constrained=constraints is not None,
    )
    if time_limit is not None and not time_limit > 0:
        raise UserError(f"--time-limit is {time_limit:g}. Give more than zero seconds.")
    check_threads(threads)
    accelerators = [load_hardware(each) for each in (arch if isinstance(arch, list | tuple) else [arch])]
    if not accelerators:
        raise UserError("The list of accelerators is empty. Give at least one.")
    network = load_network(workload, settings.size, example_inputs).with_bits(settings.bits)
    chosen = None if layer is None else find_layer(network, layer)
    rules = [load_rules(constraints, network, hardware) for hardware in accelerators]
    prepare(on_compile, str(settings.search))
    results = []
    for number, hardware in enumerate(accelerators):
        with located(hardware.name) if len(accelerators) > 1 else nullcontext():
            plan = _planner(resident)(
                network,
                hardware,
                objective=Objective(str(settings.objective)),
                rules=rules[number],
                strategy=settings.search,
                even=even,
                time_limit=time_limit,
                threads=threads,
                progress=progress and _part_of(progress, number, len(accelerators)),
            )
        results.append(Result.of(plan, settings=settings, chosen=chosen))
    return Comparison(tuple(results)) if isinstance(arch, list | tuple) else results[0]


def _planner(resident: bool) -> Callable[..., Plan]:
    if not resident:
        return map_network
    from tilewright.search.resident import map_resident

    return map_resident


def _part_of(progress: Progress, part: int, parts: int) -> Progress:
    return lambda done, total: progress(part * total + done, parts * total)
