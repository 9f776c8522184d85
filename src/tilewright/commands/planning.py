"""What `map`, `evaluate`, `simulate` and `explore` share in asking for a plan."""

from contextlib import nullcontext
from dataclasses import replace

from tilewright.commands.arguments import Bits, Sizes, parse_bits, parse_sizes
from tilewright.commands.sparsity import Densities, checked_for, parse_sparsity, restored
from tilewright.errors import UserError, collected_notes, listing, located
from tilewright.formats import saved, timeloop
from tilewright.formats.constraints import load_pins, load_rules
from tilewright.formats.design import load_design
from tilewright.formats.documents import Source
from tilewright.formats.hardware import Arch, load_hardware
from tilewright.formats.language.finding import language_model
from tilewright.formats.workloads import Workload, load_network
from tilewright.hardware import Hardware, Schedule
from tilewright.mapping import Constraints, Mapping
from tilewright.plan import Plan
from tilewright.plan.mesh import Wanted
from tilewright.plan.replay import Replay
from tilewright.plan.result import Result, Settings
from tilewright.precision import Widths
from tilewright.search import replayed
from tilewright.workload import Layer, Network
from tilewright.workload.widths import with_widths

Given = Source | Result | Mapping | dict[str, object]


def schedule_of(layerwise: bool, resident: bool, fuse: bool) -> Schedule | None:
    """None leaves it to the accelerator."""
    flags = {"--layerwise": layerwise, "--resident": resident, "--fuse": fuse}
    chosen = [(flag, schedule) for flag, schedule in zip(flags, Schedule, strict=True) if flags[flag]]
    if len(chosen) > 1:
        raise UserError(f"{chosen[0][0]} and {chosen[1][0]} are different schedules. Give one.")
    return chosen[0][1] if chosen else None


def given_plan(
    workload: Workload,
    arch: Arch,
    mapping: Given,
    size: Sizes = None,
    bits: Bits = None,
    example_inputs: object = None,
    sparsity: Densities = None,
) -> tuple[Plan, Settings]:
    """The plan of a result, of a constraints file, or of one `Mapping` for every layer.

    A result brings the sizes and bit widths that it was made with; `size` and `bits` override them.
    """
    source, result = _source(mapping), _saved(mapping, arch)
    remembered, widths = _sizes_and_widths(workload, result)
    settings = Settings(remembered | parse_sizes(size), parse_bits(bits).over(widths))
    sizes = ",".join(f"{name}={value}" for name, value in remembered.items())
    phase = result.settings.phase if result and language_model(workload) else None
    with located(f"{source} was made with --size {sizes}") if remembered else nullcontext():
        network = with_widths(load_network(workload, settings.size, example_inputs, phase=phase), settings.bits)
    network, asked = restored(network, result, parse_sparsity(sparsity))
    settings = replace(settings, sparsity=str(asked), phase=phase)
    pins = Constraints(mapping=mapping) if isinstance(mapping, Mapping) else mapping
    saved_schedule = Schedule(result.settings.schedule) if result and result.settings.schedule else None
    if result and (before := result.settings).chips > 1:  # the split is a function of what was asked
        from tilewright.chips import plan_chips

        def of_one_chip(own: Network, chip: Hardware) -> Plan:
            return replayed(own, chip, load_rules(pins, own, chip))

        network, hardware, _ = load_design(network, arch, None, schedule=saved_schedule)
        wanted, schedule = Wanted(before.chips, (*before.split.items(),)), saved_schedule or hardware.schedule
        plan, _ = plan_chips(checked_for(network, hardware), hardware, schedule, wanted, of_one_chip)
        return plan, replace(settings, chips=before.chips, split=before.split, schedule=before.schedule)
    network, hardware, rules = load_design(network, arch, pins, whole=True, schedule=saved_schedule)
    network, hardware = checked_for(network, hardware), replace(hardware, chips=1)
    lacking = [layer.name for layer in network.layers if not rules.for_layer(layer).mapping]
    # A stored result may be older than the price of an operator, but it has always had every product.
    excused = (
        {x.name for x in network.layers if not x.is_product} | rules.outdated if isinstance(rules, Replay) else set()
    )
    if needed := [name for name in lacking if name not in excused]:
        raise UserError(
            f"{source} has no whole mapping for layer {needed[0]}. "
            "Give a result of `map --json` for this workload, or pass the file to `map --constraints`."
        )
    notes = [f"{source} has no mapping for {listing(lacking)}, so they were searched."] * bool(lacking)
    return replayed(replace(network, notes=(*network.notes, *notes)), hardware, rules), settings


def made_with(workload: Workload, arch: Arch, mapping: Given) -> tuple[dict[str, int], Widths]:
    """The sizes and the bit widths of a result. Other mappings have none."""
    return _sizes_and_widths(workload, _saved(mapping, arch))


def _sizes_and_widths(workload: Workload, result: saved.SavedResult | None) -> tuple[dict[str, int], Widths]:
    if not result:
        return {}, Widths()
    before = result.settings
    return {} if isinstance(workload, Network | Layer) else before.size, parse_bits(before.bits)


def _saved(mapping: Given, arch: Arch) -> saved.SavedResult | None:
    if not saved.is_result(content := _content(mapping)):
        return None
    with collected_notes():  # `load_design` gives them to the network
        return saved.read_result(content, _source(mapping), load_hardware(arch))


def _source(mapping: Given) -> Source:
    if isinstance(mapping, Result):
        return "the result"
    return "the mapping" if isinstance(mapping, Mapping | dict) else mapping


def _content(mapping: Given) -> object:
    if isinstance(mapping, Result):
        return mapping.to_dict()
    return mapping if isinstance(mapping, Mapping | dict) or timeloop.specification(mapping) else load_pins(mapping)
