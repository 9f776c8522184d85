"""The shapes that the GPU benchmarks measure, and the files that hold their measurements."""

import ast
import csv
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from tilewright.gpu.device import NUMBER_TYPES
from tilewright.gpu.product import Product, as_product, channels_last
from tilewright.gpu.tiling import Config
from tilewright.workload import parse_einsum
from tilewright.workload.builders import Window, convolution

FOLDER = Path(__file__).parent


class Shape(NamedTuple):
    """`matmul` (batch, m, n, k), `stacked` (weights, m, n, k), or `conv` (batch, side, channels, filters, kernel).

    A convolution keeps its image's side, unless a stride follows, and has its channels last.
    """

    op: str
    sizes: tuple[int, ...]
    epilogue: tuple[str, ...] = ()

    @staticmethod
    def parse(text: str) -> "Shape":
        op, sizes, *epilogue = text.split()
        return Shape(op, tuple(map(int, sizes.split("x"))), tuple(epilogue))

    def __str__(self) -> str:
        return " ".join((self.op, "x".join(map(str, self.sizes)), *self.epilogue))

    def product(self) -> Product:
        number = NUMBER_TYPES["fp16"]
        if self.op == "conv":
            batch, side, channels, filters, kernel, stride = (*self.sizes, 1)[:6]
            windows = [Window.sliding(side, kernel, stride, kernel // 2)] * 2
            layer = convolution("conv", windows, filters=filters, channels=channels, batch=batch)
            return as_product(layer, number, self.epilogue, channels_last(layer))
        stacked = self.op == "stacked"
        einsum = f"O[b,m,k] += I[{'' if stacked else 'b,'}m,c] * W[b,k,c]"
        layer = parse_einsum(einsum, dict(zip("bmkc", self.sizes, strict=True)))
        return as_product(layer, number, self.epilogue, stacked="B" if stacked else None)


def vendor_shapes() -> list[Shape]:
    with (FOLDER / "vendor.csv").open() as file:
        return [Shape(row["op"], ast.literal_eval(row["shape"])) for row in csv.DictReader(file)]


def measurements(path: Path) -> dict[Shape, dict[Config, float]]:
    """Microseconds by shape and configuration."""
    times: dict[Shape, dict[Config, float]] = defaultdict(dict)
    with path.open() as file:
        for row in csv.DictReader(file):
            text = row.get("shape") or f"matmul {row['batch']}x{row['m']}x{row['n']}x{row['k']}"
            tile = (int(row[field]) for field in Config._fields[:5])
            times[Shape.parse(text)][Config(*tile, row["loads"], int(row.get("split_k", 1)))] = float(
                row["microseconds"]
            )
    return dict(times)
