"""What all fused kernels have: some layers of a network, and the tensors that the caller passes for them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from tilewright.gpu.device import Gpu, Intrinsic, NumberType
from tilewright.gpu.product import dense_strides
from tilewright.gpu.tiling import Config
from tilewright.workload import Expr, Layer, Network, View
from tilewright.workload.body import Argument, substituted, views_in
from tilewright.workload.values import Reader, Values, evaluate
from tilewright.workload.view import Digit, merged


class NoGroupError(Exception):
    """The layers do not form this kind of group. The text says why."""


class Passed(NamedTuple):
    """A tensor as the caller passes it. `source` is its name in the model."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str  # as PyTorch calls it
    source: str = ""

    @staticmethod
    def dense(shape: Sequence[int], dtype: str, source: str = "") -> "Passed":
        return Passed(tuple(shape), dense_strides(shape), dtype, source)

    def view(self, name: str) -> View:
        return View(name, tuple(merged([Digit(*pair)]) for pair in zip(self.shape, self.strides, strict=True)))


class Block(NamedTuple):
    """What a configuration means for a block. Counts of bytes and operations are of one step."""

    tiles: int
    row_tiles: int  # this and the next: the blocks that share what the other side fetches
    column_tiles: int
    steps: float  # on average
    macs: int
    vector_operations: int  # beside the Tensor Cores, in the threads
    row_bytes: int
    column_bytes: int
    held_bytes: int  # in shared memory all along
    sums: int  # in the registers of all its threads
    stored_bytes: int  # of one tile
    part_bytes: int = 0  # of all tiles, for the kernel that joins a split


@dataclass(frozen=True)
class Group(ABC):
    """Views in its expressions name the parameters of `run`."""

    template: ClassVar[str]

    layers: tuple[Layer, ...]
    number: NumberType
    inputs: dict[str, Passed]
    outputs: dict[str, Passed]  # `out` is the last layer's

    @property
    def name(self) -> str:
        return " + ".join(layer.name for layer in self.layers)

    @property
    @abstractmethod
    def summary(self) -> str: ...

    @property
    @abstractmethod
    def macs(self) -> int:
        """That the results need."""

    @property
    @abstractmethod
    def expressions(self) -> list[Expr]: ...

    @abstractmethod
    def configs(self, gpu: Gpu) -> Iterator[Config]:
        """Those worth a look, whether or not they fit."""

    @abstractmethod
    def block(self, config: Config) -> Block: ...

    @abstractmethod
    def nest(self, config: Config, intrinsic: Intrinsic) -> list[str]: ...

    @abstractmethod
    def expected(self, row: int, read: Reader) -> Values:
        """One row of `out` along its last dimension, by NumPy."""


def whole_rows(view: View) -> bool:
    """Whether a view is a tensor's first elements in their stored order."""
    return view.offset == 0 and all(stride == 1 for _, stride in view.digits) and len(view.digits) <= 1


def reshaped(view: View, shape: Sequence[int]) -> View:
    if (found := view.reshaped(shape)) is None:
        raise NoGroupError(f"{view.tensor} is read in an order that does not go with {' × '.join(map(str, shape))}")
    return found


def composed(layer: Layer, body: Argument, names: Mapping[str, Argument], shape: Sequence[int]) -> Expr:
    """A layer's body and then its epilogue, with `names` for its inputs and with its parameters in another shape."""
    known = dict(names)

    def leaf(value: View | str) -> Argument:
        return known[value] if isinstance(value, str) else reshaped(value.broadcast(layer.output.extents), shape)

    result = known["O"] = substituted(body, leaf) if isinstance(body, Expr) else Expr("copy", (known[str(body)],))
    for statement in layer.epilogue:
        result = known[statement.name] = substituted(statement.value, leaf)
    return _without_copies(result)


def _without_copies(value: Expr) -> Expr:
    def bare(argument: Argument) -> Argument:
        if not isinstance(argument, Expr):
            return argument
        arguments = tuple(map(bare, argument.arguments))
        return arguments[0] if argument.function == "copy" else Expr(argument.function, arguments)

    return found if isinstance(found := bare(value), Expr) else Expr("copy", (found,))


class Parameters:
    """Gives each stored tensor that a group's expressions read a plain name, and notes how it is passed."""

    def __init__(self, network: Network, number: NumberType) -> None:
        self._network, self._number = network, number
        self._names: dict[str, str] = {}
        self.passed: dict[str, Passed] = {}

    def named(self, view: View, role: str) -> View:
        if view.tensor not in self._names:
            tensor = self._network.tensors[view.tensor]
            count = sum(name.startswith(role) for name in self.passed)
            name = self._names[view.tensor] = role + f"_{count + 1}" * bool(count)
            self.passed[name] = Passed.dense(tensor.shape, tensor.dtype or self._number.torch, view.tensor)
        return view._replace(tensor=self._names[view.tensor])

    def within(self, value: Expr, role: str) -> Expr:
        renamed = {view: self.named(view, role) for view in views_in([value])}
        return substituted(value, lambda leaf: renamed.get(leaf, leaf) if isinstance(leaf, View) else leaf)


def at_row(view: View, place: Sequence[int]) -> View:
    """One index along each of the first dimensions."""
    for axis, index in enumerate(place):
        view = view.sliced(axis, range(index, index + 1)) or view
    return view


def row_value(value: Expr, names: Mapping[str, Values], place: Sequence[int], read: Reader) -> Values:
    own = substituted(value, lambda leaf: at_row(leaf, place) if isinstance(leaf, View) else leaf)
    return np.ravel(evaluate(own, names, read, -1))


def power_of_two(length: int, least: int = 16) -> int:
    return max(least, 1 << (length - 1).bit_length())
