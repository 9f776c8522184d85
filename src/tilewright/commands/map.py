"""`map`: the best plan for a network."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, overload

from tilewright.commands.arguments import (
    Bits,
    Sizes,
    check_threads,
    checked,
    parse_bits,
    parse_chips,
    parse_choice,
    parse_sizes,
)
from tilewright.commands.planning import schedule_of
from tilewright.commands.sparsity import Densities, checked_for, parse_sparsity, sparsified
from tilewright.errors import UserError, located
from tilewright.formats.constraints import Pins
from tilewright.formats.design import load_design
from tilewright.formats.hardware import Arch
from tilewright.formats.language.finding import language_model
from tilewright.formats.workloads import Workload, load_network
from tilewright.hardware import Hardware, Schedule
from tilewright.mapping import Rules
from tilewright.plan import Plan
from tilewright.plan.mesh import Spread, Wanted
from tilewright.plan.result import Comparison, Result, Settings, find_layer
from tilewright.plan.tokens import PHASES, Tokens
from tilewright.search import Objective, default_schedule, plan_network, prepare
from tilewright.workload import Network
from tilewright.workload.widths import with_widths

STRATEGIES = ("exact", "exhaustive", "stationary", "reuse", "iterative")
Progress = Callable[[int, int], None]
Planner = Callable[[Network, Hardware], Plan]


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
    phase: str | None = None,
    chips: int | str | None = None,
    split: Sizes = None,
    input: Any = None,
    curve: bool = False,
    layer: str | int | None = None,
    all: bool = False,
    example_inputs: object = None,
    progress: Progress | None = None,
    on_compile: Callable[[], None] = lambda: None,
) -> Result | Comparison:
    """Map a workload onto an accelerator, or onto each of a list of them.

    A language model without a `phase` gives a comparison of its prefill and its decode.
    `curve` adds the least off-chip traffic for each size of the shared buffer.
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
    model, wanted_of = language_model(workload), parse_chips(chips, split)
    phases = [parse_choice(phase, PHASES, "--phase")] if phase else [*model.phases] if model else [None]
    unfused, designs = Schedule.LAYERWISE if not asked and (even or settings.search != "exact") else None, []
    for each_phase in phases:
        given = with_widths(load_network(workload, settings.size, example_inputs, phase=each_phase), settings.bits)
        given = sparsified(given, densities, input)
        tokens = Tokens(each_phase, **model.sized(settings.size)) if model and each_phase else None
        for each in accelerators:
            network, hardware, rules = load_design(given, each, constraints, schedule=unfused or asked)
            designs.append((checked_for(network, hardware), hardware, rules, tokens))
    for _, hardware, rules, _ in designs:
        if wanted_of(hardware).chips != 1 and any(x.mapping for x in rules.entries.values()):
            raise UserError(
                "Several chips each get a part of a layer, so they cannot go with constraints that pin a whole "
                "mapping. Drop one of them."
            )
    if layer is not None:
        for network, hardware, _, _ in designs:
            if wanted_of(hardware).chips == 1:
                find_layer(network, layer)  # so that a wrong name costs no search
    if curve:
        from tilewright.search.planner.curve import traffic_curve

        for _, hardware, rules, _ in designs:
            _check_curve(hardware, rules, settings, wanted_of(hardware))
    strategy, results = str(settings.search), []
    prepare(on_compile, strategy)
    for number, (network, hardware, rules, tokens) in enumerate(designs):
        schedule, wanted = asked or default_schedule(network, hardware, rules, strategy, even), wanted_of(hardware)
        planner = partial(
            plan_network,
            schedule=schedule,
            objective=Objective(str(settings.objective)),
            rules=rules,
            strategy=strategy,
            even=even,
            time_limit=time_limit and time_limit / len(phases),
            threads=threads,
            progress=progress and _part_of(progress, number, len(designs)),
        )
        place = [hardware.name] * (len(accelerators) > 1) + [f"The {tokens.phase}" for _ in phases[1:] if tokens]
        with located(", ".join(place)) if place else nullcontext():
            plan, spread = _planned(network, hardware, schedule, wanted, planner, bool(tokens))
            traced = traffic_curve(network, hardware, rules, threads) if curve else None
        own = replace(settings, schedule=str(schedule), phase=tokens and tokens.phase)
        own = replace(own, chips=plan.hardware.chips, split=dict(wanted.split))
        own = replace(own, constrained=own.constrained or bool(rules.entries))  # Timeloop's architectures bring some
        chosen = None if layer is None else find_layer(plan.network, layer)
        results.append(
            Result.of(plan, settings=own, chosen=chosen, every_row=all, spread=spread, tokens=tokens, curve=traced)
        )
    return Comparison(tuple(results)) if isinstance(arch, list | tuple) or len(results) > 1 else results[0]


def _check_curve(hardware: Hardware, rules: Rules, settings: Settings, wanted: Wanted) -> None:
    from tilewright.search.planner.curve import shared_buffer

    obstacles = {
        f"--search {settings.search}": settings.search != "exact",
        "--even": settings.even,
        "several chips": wanted.chips != 1,
        "constraints that pin a group or a whole mapping": rules.groups
        or any(x.mapping for x in rules.entries.values()),
    }
    if obstacle := next((name for name, present in obstacles.items() if present), None):
        raise UserError(f"--curve searches all plans for one chip, so it cannot go with {obstacle}. Drop one of them.")
    shared_buffer(hardware)


def _planned(
    network: Network, hardware: Hardware, schedule: Schedule, wanted: Wanted, planner: Planner, with_memory: bool
) -> tuple[Plan, Spread | None]:
    if wanted.chips == hardware.chips == 1 and not (hardware.links or with_memory):
        return planner(network, hardware), None
    from tilewright.chips import on_one_chip, plan_chips

    plan, spread = plan_chips(network, hardware, schedule, wanted, planner)
    return plan, spread or (on_one_chip(network, hardware, schedule) if with_memory else None)


def _part_of(progress: Progress, part: int, parts: int) -> Progress:
    return lambda done, total: progress(part * total + done, parts * total)
