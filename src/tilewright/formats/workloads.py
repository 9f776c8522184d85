"""Whatever a user can name as a workload, as a network. Each reader is imported only when it is needed."""

import re
import sys
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from tilewright.errors import UserError
from tilewright.formats.documents import load_yaml, located, suggestion
from tilewright.formats.networks import NETWORKS, builtin_name, builtin_network
from tilewright.formats.sizes import check_sizes
from tilewright.workload import Layer, Network, parse_einsum

# A path, a built-in's name, an einsum, a Layer, a Network, an onnx.ModelProto, a torch.export.ExportedProgram, or a
# torch.nn.Module with its example inputs. The classes of optional or heavy packages cannot be named here.
Workload = Any


def load_network(workload: Workload, sizes: Mapping[str, int] | None = None, example_inputs: object = None) -> Network:
    """Read a workload. `sizes` binds an einsum's loops, or the sizes that a model or a built-in leaves open.

    A PyTorch module needs `example_inputs`: a tensor, a tuple of arguments or a dict of keyword arguments.
    The pair `(module, example_inputs)` is a workload too.
    """
    sizes = dict(sizes or {})
    if isinstance(workload, tuple) and len(workload) == 2 and example_inputs is None:
        workload, example_inputs = workload
    if isinstance(workload, str | PathLike):
        network = _named(workload, sizes)
    elif _is_a(workload, "onnx", "ModelProto"):
        from tilewright.formats.onnx.reader import read_model

        with located("The model"):
            network = read_model(workload, sizes)
    else:
        check_sizes(sizes, (), "The workload")
        network = _of_object(workload, example_inputs)
    if not network.layers:
        raise UserError(
            f"{workload if isinstance(workload, str | PathLike) else network.name} has no layer to map: "
            "no product, convolution, pooling or element-wise operator. Check that it is the right model."
        )
    return network


def _is_a(value: object, module: str, name: str) -> bool:
    """No value has a class from a module that nobody has imported."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _of_object(workload: object, example_inputs: object) -> Network:
    if isinstance(workload, Network):
        return workload
    if isinstance(workload, Layer):
        return Network.of(workload)
    raise UserError(
        f"A {type(workload).__name__} is not a workload. Give a path, a built-in's name, an einsum, "
        "an ONNX model, or a PyTorch module with example inputs."
    )


def _named(workload: str | PathLike[str], sizes: dict[str, int]) -> Network:
    """A file with a built-in's name is reached as `./name`."""
    if isinstance(workload, str):
        if name := builtin_name(workload):
            return builtin_network(name, sizes)
        if re.match(r"\s*\w+\s*\[.*(=|\]\s*[*+])|[\w.,\s]+->", workload, re.DOTALL) and not _exists(workload):
            return Network.of(parse_einsum(workload, sizes))
    path = Path(workload)
    if not _exists(path):
        if path.suffix or len(path.parts) > 1:
            raise UserError(f"Cannot read {path}: there is no such file. Check the path.")
        raise UserError(f"{workload} is no file, no einsum and no built-in network. {suggestion(workload, NETWORKS)}")
    return _from_file(path, sizes)


def _exists(path: str | Path) -> bool:
    try:
        return Path(path).exists()
    except OSError:
        return False


def _from_file(path: Path, sizes: dict[str, int]) -> Network:
    if path.suffix.lower() == ".onnx":
        from tilewright.formats.onnx.file import read_structure
        from tilewright.formats.onnx.reader import read_model

        with located(path):
            return read_model(read_structure(path), sizes, path.stem, path.parent)
    from tilewright.formats.workload_file import read_workload

    return read_workload(load_yaml(path), path, path.stem, sizes)
