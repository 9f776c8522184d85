"""`simulate`: run a network, or a program, on a systolic accelerator."""

import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from tilewright.commands.arguments import Sizes, check_threads, checked, parse_sizes
from tilewright.errors import UserError, located
from tilewright.formats.documents import Source, read_text
from tilewright.formats.hardware import Arch, load_hardware
from tilewright.formats.output import check_writable, replacing
from tilewright.formats.workloads import Workload, is_onnx, load_network
from tilewright.search import prepare, solve_all
from tilewright.tpu import encoding
from tilewright.tpu.builder import BYTES
from tilewright.tpu.frontend.arrays import UNNAMED, Arrays, load_arrays, save_arrays
from tilewright.tpu.frontend.feeds import by_name, check_shape, check_type, feed_for, samples_for
from tilewright.tpu.frontend.network import lower_network, sources_of
from tilewright.tpu.graph import Model
from tilewright.tpu.machine import Machine
from tilewright.tpu.numbers import FLOAT32, Values
from tilewright.tpu.quantize import Feed
from tilewright.tpu.run import Simulation, run_model, run_program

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
    registers: bool = False,
    size: Sizes = None,
    seed: int = 0,
    threads: int | None = None,
    progress: Callable[[int, int], None] | None = None,
    on_compile: Callable[[], None] = lambda: None,
) -> Simulation:
    """Quantize, compile and run a workload, or run a `.tpu` or `.tpub` program with its `weights`.

    Without `input` the values are seeded random ones. Scales come from the `calibrate` samples, or else from the
    input. `output`, `program` and `trace` name the files to write, which happens only if the whole run succeeds.
    """
    check_writable((output, program, trace), (workload, arch, input, calibrate, weights))
    check_threads(threads)
    if seed < 0:
        raise UserError(f"--seed is {seed}. Give 0 or more.")
    machine, sizes = Machine.of(load_hardware(arch)), parse_sizes(size)
    given = None if input is None else load_arrays(input)
    if _suffix(workload) in (ASSEMBLY, BINARY):
        if calibrate is not None or sizes:
            raise UserError("A program has no scales or sizes to set. Leave out --calibrate and --size.")
        run = partial(_run_file, Path(workload), machine, given, weights, registers)
    else:
        if weights is not None:
            raise UserError("--weights is for a program. A model brings its own; an einsum takes W in an .npz --input.")
        model, named = _lower(workload, machine, sizes, given, seed)
        feed = feed_for(model, named, seed)
        samples = () if calibrate is None else tuple(samples_for(model, load_arrays(calibrate)))
        if not machine.hardware.clock_hz:
            model.notes.append(f"{machine.hardware.name} has no clock, so times are at 1 GHz.")
        prepare(on_compile)
        run = partial(
            run_model, model, machine, partial(solve_all, threads=threads), feed, samples, registers, progress
        )
    # BLAS's threads gain little on products the size of a tile, and on a busy machine they wait for each other.
    with threadpool_limits(1, user_api="blas"):
        result = run()
    for path, write in _writers(output, program, trace):
        with replacing(path) as draft:
            write(draft, result)
    return result


def _suffix(workload: Workload) -> str:
    return Path(workload).suffix.lower() if isinstance(workload, str | os.PathLike) else ""


def _lower(
    workload: Workload, machine: Machine, sizes: dict[str, int], given: Feed | None, seed: int
) -> tuple[Model, Feed]:
    if _brings_values(workload, given):
        return _lower_onnx(workload, machine, sizes, given)
    network = load_network(workload, sizes)
    inputs, constants = sources_of(network)
    named = {} if given is None else by_name(given, list(inputs), list(constants))
    for name, values in named.items():
        check_shape(name, values, (inputs | constants)[name])
        check_type(name, values, [FLOAT32.dtype, *BYTES])
    return lower_network(network, machine, named, seed), named


def _brings_values(workload: Workload, given: Feed | None) -> bool:
    """A model without its weights runs on random ones, unless a real input shows that real results are expected."""
    if not isinstance(workload, str | os.PathLike):
        return type(workload).__name__ == "ModelProto"
    if not is_onnx(Path(workload)):
        return False
    from tilewright.tpu.frontend.model import lacks_weights

    with located(workload):
        return given is not None or not lacks_weights(Path(workload))


def _lower_onnx(workload: Workload, machine: Machine, sizes: dict[str, int], given: Feed | None) -> tuple[Model, Feed]:
    """An input's shape binds the dimensions that the model leaves open."""
    from tilewright.tpu.frontend.model import input_dimensions, lower_model, read_with_values

    is_file = isinstance(workload, str | os.PathLike)
    place = workload if is_file else "The model"
    with located(place):
        proto = read_with_values(Path(workload)) if is_file else workload
    dimensions = input_dimensions(proto)
    named = {} if given is None else by_name(given, list(dimensions))
    for name, values in named.items():
        check_shape(name, values, dimensions[name])
        pairs = zip(dimensions[name], values.shape, strict=True)
        sizes = {symbol: size for symbol, size in pairs if isinstance(symbol, str) and "+" not in symbol} | sizes
    with located(place):
        return lower_model(
            proto, Path(workload).stem if is_file else proto.graph.name or "model", machine, sizes
        ), named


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
