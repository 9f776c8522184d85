"""An accelerator and the rules for its mappings, from Timeloop's files. Either may come from another kind of file."""

import re
from collections.abc import Sequence
from functools import partial

from tilewright.errors import UserError, located, note
from tilewright.formats.notation import note_lacking
from tilewright.formats.timeloop.architecture import Scope, Stage, read_stages
from tilewright.formats.timeloop.directives import gather
from tilewright.formats.timeloop.files import Specification, tables_beside
from tilewright.formats.timeloop.hardware import build
from tilewright.formats.timeloop.mappings import Directed
from tilewright.formats.timeloop.sparse import with_optimizations
from tilewright.formats.timeloop.tables import read_tables
from tilewright.hardware import Hardware
from tilewright.hardware.validity import check_hardware
from tilewright.mapping import Constraints, Rules
from tilewright.workload import Network

_USUAL_NAMES = {"W": "w.*|filter.*|kernel.*|b", "I": "i.*|a", "O": "o.*|z|psum.*"}


def read_design(
    arch: Specification | Hardware,
    pins: Specification | None = None,
    network: Network | None = None,
    whole: bool = False,
    replaced: bool = False,
) -> tuple[Hardware, Rules]:
    """A mapping holds only if `pins` has it, and `whole` insists on one.

    The architecture's own constraints on loops hold unless a file of another kind has `replaced` them.
    """
    given = [each for each in (arch, pins) if isinstance(each, Specification)]
    kinds = dict.fromkeys(kind for each in given for kind in each.sections)
    merged = Specification(given[0].name, {kind: [x for each in given for x in each.all(kind)] for kind in kinds})
    problem = merged.all("problem")[0].content if merged.all("problem") else _problem_of(network)
    variables = Scope(merged.variables(), Scope({"spec": {"problem": problem}}))
    operand = partial(operand_named, _data_spaces(network))
    if isinstance(arch, Hardware):
        source, stages = arch.name, _stages_of(arch)
    else:
        if not (architecture := arch.one("architecture")):
            raise UserError(
                f"{arch.name} has no `architecture`. Join Timeloop's files by commas, as in --arch arch.yaml,ERT.yaml, "
                "or name the folder of a run."
            )
        with located(source := str(architecture.source)):
            stages = read_stages(architecture.content, variables)
    mapping = pins.one("mapping") if pins else None
    if pins and not (mapping or (pins.all("constraints") and not whole)):
        raise UserError(f"{pins.name} has no `mapping`{' or constraints' * (not whole)}. Is it the right file?")
    constraints = [*merged.all("constraints"), *filter(None, [mapping])]
    directives = gather(stages, constraints, variables, source)
    if isinstance(arch, Hardware):
        hardware = arch
    else:
        assert architecture
        tables = read_tables(*(merged.one(x) or tables_beside(architecture.source, x) for x in ("ERT", "ART")))
        with located(source):
            hardware = build(arch.name, stages, directives, tables, operand)
            hardware = with_optimizations(hardware, stages, list(merged.all("sparse_optimizations")), operand)
            check_hardware(hardware)
    if network is None or replaced:
        if directives.loops and not whole:
            reason = "others are given" if replaced else "only map takes them"
            note(f"{source}: its constraints on loops are not applied, since {reason}.")
        return hardware, Rules()
    source = str(constraints[-1].source) if constraints else source
    if isinstance(arch, Hardware) and directives.keeps and not mapping:
        note(f"{source}: keep and bypass are not applied to {arch.name}. Set `operands` and `bypass` in its file.")
    layers = [Directed(x, hardware, stages, directives, operand) for x in network.layers if x.is_product or whole]
    with located(source):
        return hardware, _rules(layers, source, whole, bool(mapping))


def _rules(layers: Sequence[Directed], source: str, whole: bool, mapped: bool) -> Rules:
    entries, lacking = {}, dict[str, list[str]]()
    for each in layers:
        if whole or (mapped and each.is_whole()):
            entries[each.layer.name] = Constraints(mapping=each.mapping())
        elif (constraints := each.constraints(source)) != Constraints(lenient=True):
            entries[each.layer.name] = constraints
        for name in each.directives.loops - each.names.keys():
            lacking.setdefault(name, []).append(each.layer.name)
    note_lacking(source, lacking)
    return Rules(entries)


def _stages_of(hardware: Hardware) -> list[Stage]:
    """The axes that a memory is the first to serve are a mesh under it."""
    stages, reached = [Stage("mac", "mac")], set[str]()
    for memory in hardware.memories:
        served = {axis for operand in memory.operands for axis in hardware.served(memory, operand)}
        if axes := tuple((axis.name, axis.size) for axis in hardware.axes if axis.name in served - reached):
            stages.append(Stage(memory.name, "mesh", axes))
        stages.append(Stage(memory.name, "memory"))
        reached |= served
    return stages[::-1]


def _problem_of(network: Network | None) -> dict[str, object]:
    """For formulas such as `len(spec.problem.instance)`, which the front end's examples use for a large number."""
    sizes = {name: size for layer in (network.layers if network else ()) for name, size in layer.loops}
    return {"instance": dict.fromkeys("NGMCPQRS", 1) | sizes}


def _data_spaces(network: Network | None) -> dict[str, str]:
    """The tensors of a Timeloop problem bear the names of its data spaces."""
    layers = network.layers if network else ()
    own = ((x.tensor.removeprefix(f"{layer.name}/"), part) for layer in layers for part, x in layer.operands.items())
    return dict(own)


def operand_named(known: dict[str, str], name: str) -> str:
    usual = (part for part, pattern in _USUAL_NAMES.items() if re.fullmatch(pattern, name, re.IGNORECASE))
    if not (part := known.get(name) or next(usual, None)):
        raise UserError(f"the workload has no data space {name}. Call them Weights, Inputs and Outputs.")
    return part
