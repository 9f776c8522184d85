"""The common kinds of layer, written once for every reader.

The layers' operands name no tensors; `Graph` joins them into a network.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Literal, NamedTuple

from tilewright.errors import UserError
from tilewright.workload.body import COPY
from tilewright.workload.layer import Index, Layer, Operand

Shape = tuple[int, ...]


class Window(NamedTuple):
    """A kernel that stops at `positions` places along a dimension of `size` elements, starting `padding` before it."""

    size: int
    positions: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    padding: int = 0

    @staticmethod
    def sliding(size: int, kernel: int, stride: int = 1, padding: int = 0, dilation: int = 1) -> "Window":
        """The window that stops wherever the kernel fits a dimension padded at both ends."""
        positions = (size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
        return Window(size, positions, kernel, stride, dilation, padding)


class _Sliding(NamedTuple):
    loops: tuple[tuple[str, int], ...]
    positions: tuple[Index, ...]
    taps: tuple[Index, ...]
    covered: tuple[Index, ...]


def convolution(
    name: str,
    windows: Sequence[Window],
    *,
    filters: int,
    channels: int,
    batch: int = 1,
    groups: int = 1,
    transposed: bool = False,
) -> Layer:
    """A convolution in one to three dimensions. `filters` and `channels` count per group.

    A transposed convolution slides its windows over the output, so OY and OX count the input's positions.
    """
    sliding = _sliding(name, windows)
    sizes = {"B": batch, "G": groups, "K": filters, "C": channels}
    read, written = (sliding.positions, sliding.covered) if transposed else (sliding.covered, sliding.positions)
    return Layer(
        name,
        (*sizes.items(), *sliding.loops),
        (Operand("W", _plain("GKC", sizes) + sliding.taps), Operand("I", _plain("BGC", sizes) + read)),
        Operand("O", _plain("BGK", sizes) + written),
        op="ConvTranspose" if transposed else "Conv",
    )


def pooling(
    name: str, windows: Sequence[Window], *, channels: int, batch: int = 1, reduce: Literal["sum", "max"] = "max"
) -> Layer:
    """Pooling in one to three dimensions. Channels stay apart, as groups do, so their loop is G."""
    sliding = _sliding(name, windows)
    sizes = {"B": batch, "G": channels}
    return Layer(
        name,
        (*sizes.items(), *sliding.loops),
        (Operand("I", _plain("BG", sizes) + sliding.covered),),
        Operand("O", _plain("BG", sizes) + sliding.positions),
        op="MaxPool" if reduce == "max" else "AveragePool",
        body=COPY,
        reduce=reduce,
    )


def matrix_product(name: str, *, rows: int, columns: int, depth: int, batch: int = 1) -> Layer:
    """`batch` products of a `rows` × `depth` input and a `depth` × `columns` matrix of its own."""
    return contraction(name, "bmc", "bck", "bmk", {"b": batch, "m": rows, "k": columns, "c": depth})


def contraction(
    name: str,
    first: Sequence[Hashable],
    second: Sequence[Hashable],
    result: Sequence[Hashable],
    sizes: Mapping[Hashable, int],
) -> Layer:
    """The product of two tensors with labelled dimensions, as a matrix product."""
    loops = {loop: math.prod(map(sizes.__getitem__, x)) for loop, x in loops_of(first, second, result, sizes).items()}
    inputs = Operand("W", _plain("BCKT", loops)), Operand("I", _plain("BMCS", loops))
    return Layer(name, tuple(loops.items()), inputs, Operand("O", _plain("BMK", loops)), op="MatMul")


def loops_of(
    first: Sequence[Hashable], second: Sequence[Hashable], result: Sequence[Hashable], sizes: Mapping[Hashable, int]
) -> dict[str, list[Hashable]]:
    """Labels that the same operands share become one loop. S and T sum a dimension that only one input has."""
    loop_of = {"IWO": "B", "IO": "M", "WO": "K", "IW": "C", "I": "S", "W": "T"}
    loops: dict[str, list[Hashable]] = {loop: [] for loop in "BMKC"}
    for label in dict.fromkeys((*first, *second)):
        users = "".join(part for part, labels in zip("IWO", (first, second, result), strict=True) if label in labels)
        if sizes[label] != 1:
            loops.setdefault(loop_of[users], []).append(label)
    return loops


def _plain(loops: str, sizes: Mapping[str, int]) -> tuple[Index, ...]:
    return tuple(Index.plain(loop, sizes[loop]) for loop in loops if loop in sizes)


def _sliding(name: str, windows: Sequence[Window]) -> _Sliding:
    if len(windows) > 3:
        raise UserError(f"Layer {name}: it slides along {len(windows)} dimensions and the limit is 3. Merge two.")
    for window in windows:
        if window.positions < 1 <= min(window.size, window.kernel):
            raise UserError(
                f"Layer {name}: a kernel of {window.kernel} does not fit an input of {window.size}. "
                "Give it a larger input, or padding."
            )
    # One dimension is the width of an image of one row, so that rules for OY and FY apply to every convolution.
    padded = [Window(1, 1)] * (2 - len(windows)) + list(windows)
    axes = dict(zip("ZYX"[-len(padded) :], padded, strict=True))
    positions = {f"O{axis}": window.positions for axis, window in axes.items()}
    taps = {f"F{axis}": window.kernel for axis, window in axes.items()}
    return _Sliding(
        (*positions.items(), *taps.items()),
        tuple(Index.plain(*loop) for loop in positions.items()),
        tuple(Index.plain(*loop) for loop in taps.items()),
        tuple(
            Index(((f"O{axis}", window.stride), (f"F{axis}", window.dilation)), window.size, -window.padding)
            for axis, window in axes.items()
        ),
    )
