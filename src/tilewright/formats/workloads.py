"""Whatever a user can name as a workload, as a network. Each reader is imported only when it is needed."""

import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from tilewright.errors import UserError, collected_notes, located, suggestion
from tilewright.formats import timeloop
from tilewright.formats.documents import joined_parts, parse_yaml, read_text
from tilewright.formats.foreign import refuse_foreign
from tilewright.formats.language.finding import language_model
from tilewright.formats.networks import NETWORKS, builtin_name, builtin_network
from tilewright.formats.sizes import check_sizes
from tilewright.workload import Layer, Network, parse_einsum

# A path, a built-in's name, an einsum, a Layer, a Network, an onnx.ModelProto, a torch.export.ExportedProgram, or a
# torch.nn.Module with its example inputs. The classes of optional or heavy packages cannot be named here.
Workload = Any

# Several of these are pickles, which run code as they load.
_OTHER_MODELS = {".pt", ".pth", ".pt2", ".pkl", ".ckpt", ".safetensors", ".gguf", ".h5", ".keras", ".tflite", ".ort"}
_TABLE_ROW = re.compile(r"[,;\t|]")
_YAML_LINE = re.compile(r"^ *(- |[{\[]|[\w\"'-]+ *:(\s|$))", re.MULTILINE)


def load_network(
    workload: Workload,
    sizes: Mapping[str, int] | None = None,
    example_inputs: object = None,
    *,
    exact: bool = False,
    phase: str | None = None,
) -> Network:
    """Read a workload. `sizes` binds an einsum's loops, or the sizes that a model or a built-in leaves open.

    A PyTorch module needs `example_inputs`: a tensor, a tuple of arguments or a dict of keyword arguments.
    The pair `(module, example_inputs)` is a workload too. `exact` is for callers that compute a model's values.
    `phase` is a language model's: prefill or decode.
    """
    sizes = dict(sizes or {})
    if isinstance(workload, tuple) and len(workload) == 2 and example_inputs is None:
        workload, example_inputs = workload
    if model := language_model(workload):
        return model.network(sizes, phase)
    if isinstance(workload, str | PathLike):
        with collected_notes() as notes:
            network = _named(workload, sizes, exact)
        network = replace(network, notes=(*network.notes, *notes)) if notes else network
    elif _is_a(workload, "onnx", "ModelProto"):
        from tilewright.formats.onnx.reader import read_model

        with located("The model"):
            network = read_model(workload, sizes, exact=exact)
    else:
        check_sizes(sizes, (), "The workload")
        network = _of_object(workload, example_inputs, exact)
    if phase:
        raise UserError(f"--phase is for a language model's config.json, and {network.name} is none. Leave it out.")
    if not network.layers:
        raise UserError(
            f"{workload if isinstance(workload, str | PathLike) else network.name} has no layer to map: "
            "no operator that we know works on its inputs. Check that it is the right model."
        )
    return network


def _is_a(value: object, module: str, name: str) -> bool:
    """No value has a class from a module that nobody has imported."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _of_object(workload: object, example_inputs: object, exact: bool) -> Network:
    if isinstance(workload, Network):
        return workload
    if isinstance(workload, Layer):
        return Network.of(workload)
    if _is_a(workload, "torch.nn", "Module") or _is_a(workload, "torch.export", "ExportedProgram"):
        from tilewright.formats.pytorch.reader import read_module, read_program

        if _is_a(workload, "torch.nn", "Module"):
            return read_module(workload, example_inputs, exact)
        return read_program(workload, exact=exact)
    raise UserError(
        f"A {type(workload).__name__} is not a workload. Give a path, a built-in's name, an einsum, "
        "an ONNX model, or a PyTorch module with example inputs."
    )


def _named(workload: str | PathLike[str], sizes: dict[str, int], exact: bool) -> Network:
    """A file with a built-in's name is reached as `./name`."""
    if isinstance(workload, str):
        if name := builtin_name(workload):
            return builtin_network(name, sizes)
        if re.match(r"\s*\w+\s*\[.*(=|\]\s*[*+])|[\w.,\s]+->", workload, re.DOTALL) and not _exists(workload):
            return Network.of(parse_einsum(workload, sizes))
    path = Path(workload)
    if not _exists(path) and not _exists(joined_parts(path)[0]):
        if path.suffix or len(path.parts) > 1:
            raise UserError(f"Cannot read {path}: there is no such file. Check the path.")
        raise UserError(f"{workload} is no file, no einsum and no built-in network. {suggestion(workload, NETWORKS)}")
    return _from_file(path, sizes, exact)


def _exists(path: str | Path) -> bool:
    try:
        return Path(path).exists()
    except OSError:
        return False


def _from_file(path: Path, sizes: dict[str, int], exact: bool) -> Network:
    if path.suffix.lower() in _OTHER_MODELS:
        raise UserError(f"{path} is in a format that Tilewright does not read. Export the model to ONNX.")
    if not is_onnx(path) and (specification := timeloop.specification(path)):
        from tilewright.formats.timeloop.problems import read_problems

        network = read_problems(specification)
        check_sizes(sizes, (), str(path))
        return network
    if is_onnx(path):
        from tilewright.formats.onnx.file import read_structure
        from tilewright.formats.onnx.reader import read_model

        with located(path):
            return read_model(read_structure(path), sizes, path.stem, path, exact=exact)
    return _from_text(read_text(path), path, sizes)


def is_onnx(path: Path) -> bool:
    """By its name, or by its first field, the IR version: no text opens with that byte."""
    if path.suffix.lower() == ".onnx":
        return True
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(1) == b"\x08"
    return False


def _from_text(text: str, path: Path, sizes: dict[str, int]) -> Network:
    from tilewright.formats.peer_workloads import scalesim, zigzag
    from tilewright.formats.workload_file import read_workload

    refuse_foreign(text, path)
    if _TABLE_ROW.search(text) and (path.suffix.lower() == ".csv" or not _YAML_LINE.search(text)):
        check_sizes(sizes, (), str(path))
        return scalesim.read_scalesim(text, path, path.stem)
    data = parse_yaml(text, path)
    if isinstance(data, list):
        check_sizes(sizes, (), str(path))
        return zigzag.read_zigzag(data, path, path.stem)
    if not isinstance(data, dict):
        raise UserError(f"{path} is no workload. Give ONNX, YAML with `layers`, or a table with a row for each layer.")
    if "memories" in data:
        raise UserError(f"{path} describes an accelerator. Give it to --arch, and name a network as the workload.")
    return read_workload(data, path, path.stem, sizes)
