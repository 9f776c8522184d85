"""`simulate`: run a network, or a program, on a systolic accelerator."""

import json
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from tilewright.commands.arguments import Sizes, check_threads, checked, parse_sizes
from tilewright.commands.map import map
from tilewright.commands.planning import Given, given_plan, made_with
from tilewright.commands.sparsity import checked_for, refuse_in_simulation
from tilewright.errors import UserError, collected_notes, located
from tilewright.formats.constraints import Pins
from tilewright.formats.design import load_design
from tilewright.formats.documents import Source, read_text
from tilewright.formats.hardware import Arch, load_hardware
from tilewright.formats.output import check_writable, replacing
from tilewright.formats.workloads import Workload
from tilewright.search import prepare
from tilewright.tpu import encoding, feeds
from tilewright.tpu.arrays import UNNAMED, Arrays, load_arrays, save_arrays
from tilewright.tpu.feeds import Feed
from tilewright.tpu.folding import scalesim_plan
from tilewright.tpu.machine import Machine
from tilewright.tpu.numbers import Values
from tilewright.tpu.results import Simulation
from tilewright.tpu.run import run_plan
from tilewright.tpu.written.run import run_program

ASSEMBLY, BINARY = ".tpu", ".tpub"


@checked
def simulate(
    workload: Workload,
    arch: Arch,
    *,
    input: Arrays | None = None,
    output: Source | None = None,
    calibrate: Arrays | None = None,
    weights: Arrays | None = None,
    program: Source | None = None,
    trace: Source | None = None,
    values: bool | None = None,
    registers: bool = False,
    mapping: Given | None = None,
    layerwise: bool = False,
    resident: bool = False,
    fuse: bool = False,
    objective: str | None = None,
    constraints: Pins = None,
    time_limit: float | None = None,
    size: Sizes = None,
    seed: int = 0,
    threads: int | None = None,
    progress: Callable[[int, int], None] | None = None,
    on_compile: Callable[[], None] = lambda: None,
) -> Simulation:
    """Run the plan that `map` gives for a workload, or that of a `mapping`, or a `.tpu` or `.tpub` program.

    Values are computed at once if `values` says so, or by default if any are given, written or in the model; else
    when they are first read. Without `input` they are seeded random ones. Scales come from the `calibrate` samples,
    or else from the input. `output`, `program` and `trace` name files, which are written only if the run succeeds.
    """
    check_writable((output, program, trace), (workload, arch, input, calibrate, weights, mapping, constraints))
    check_threads(threads)
    if seed < 0:
        raise UserError(f"--seed is {seed}. Give 0 or more.")
    search: dict[str, Any] = {"layerwise": layerwise, "resident": resident, "fuse": fuse, "objective": objective}
    search |= {"constraints": constraints, "time_limit": time_limit}
    options = {name: value for name, value in search.items() if value is not None and value is not False}
    needs_values = registers or any(x is not None for x in (input, output, calibrate))
    if values is False and needs_values:
        raise UserError("--input, --output, --calibrate and --registers need values. Leave out --no-values.")
    with collected_notes() as notes:
        machine, sizes = Machine.of(load_hardware(arch)), parse_sizes(size)
    given, samples = (None if x is None else load_arrays(x) for x in (input, calibrate))
    if _suffix(workload) in (ASSEMBLY, BINARY):
        if calibrate is not None or sizes:
            raise UserError("A program has no scales or sizes to set. Leave out --calibrate and --size.")
        _refuse([*options, *["mapping"] * (mapping is not None)], "A program is run as it is written")
        result = _run_file(Path(workload), machine, given, weights, registers)
    else:
        if weights is not None:
            raise UserError("--weights is for a program. A model brings its own; an einsum takes W in an .npz --input.")
        _refuse(list(options) * (mapping is not None), "--mapping gives the whole plan")
        remembered = {} if mapping is None else made_with(workload, arch, mapping)[0]
        loaded = feeds.load(workload, remembered | sizes, given, samples, seed)
        prepare(on_compile)
        network = None
        if mapping is not None:
            plan = given_plan(loaded.network, arch, mapping)[0]
            if (chips := plan.hardware.chips) > 1:
                raise UserError(f"--mapping is a plan for {chips:,} chips, and the simulator runs one. Map it on one.")
        elif machine.folds and not options.keys() - {"layerwise", "time_limit"}:
            network = checked_for(load_design(loaded.network, arch, None).network, machine.hardware)
            plan = scalesim_plan(network, machine, threads)
        else:
            free = machine.with_dataflow()
            plan = map(loaded.network, arch if free == machine.hardware else free, threads=threads, **options)
        refuse_in_simulation(network or plan.network, machine.hardware)
        values = needs_values or (loaded.has_weights if values is None else values)
        result = run_plan(plan, machine, network or plan.network, loaded, values, registers, progress)
    result = replace(result, notes=tuple(dict.fromkeys((*notes, *result.notes))))
    for path, write in _writers(output, program, trace):
        with replacing(path) as draft:
            write(draft, result)
    return result


def _refuse(options: list[str], reason: str) -> None:
    if options:
        raise UserError(f"{reason}, so there is nothing to search. Leave out --{options[0].replace('_', '-')}.")


def _suffix(workload: Workload) -> str:
    return Path(workload).suffix.lower() if isinstance(workload, str | os.PathLike) else ""


def _run_file(path: Path, machine: Machine, given: Feed | None, weights: Arrays | None, registers: bool) -> Simulation:
    text = read_text(path, 2**28) if path.suffix.lower() == ASSEMBLY else None
    arrays = _lone(given, "--input"), _lone(None if weights is None else load_arrays(weights), "--weights")
    with located(path):
        try:
            instructions = encoding.decode(path.read_bytes()) if text is None else encoding.assemble(text)
        except OSError as error:
            raise UserError(f"cannot read it: {error.strerror}. Check the path.") from error
        if not instructions:
            raise UserError("it has no instructions. Check that it was saved.")
        return run_program(path.stem, instructions, machine, *arrays, registers)


def _lone(arrays: Feed | None, option: str) -> Values | None:
    if arrays is not None and (UNNAMED not in arrays or arrays[UNNAMED].dtype.hasobject):
        raise UserError(f"A program takes one array of numbers as {option}. Give an .npy file.")
    return None if arrays is None else arrays[UNNAMED]


def _writers(
    output: Source | None, program: Source | None, trace: Source | None
) -> list[tuple[Path, Callable[[Path, Simulation], object]]]:
    wanted: list[tuple[Source | None, Callable[[Path, Simulation], object]]] = [
        (output, lambda path, result: save_arrays(path, result.outputs)),
        (program, _write_program),
        (trace, lambda path, result: path.write_text(json.dumps(result.trace()), encoding="utf-8")),
    ]
    return [(Path(path), write) for path, write in wanted if path is not None]


def _write_program(path: Path, result: Simulation) -> None:
    binary = path.suffix.lower() == BINARY
    path.write_bytes(result.program.binary() if binary else result.program.text().encode())
