"""What ZigZag's `auto_cost_extraction` gives: a table of CACTI's figures, computed with ZigZag's settings."""

import csv
from functools import cache
from importlib.resources import files
from typing import Any, cast

import numpy as np

from tilewright.errors import note
from tilewright.hardware.technology import memory_costs

NODE_NM = 22  # whatever the file
_REGISTER_FILE_SCALE = 128
Costs = tuple[float, float, float]  # a read and a write in pJ, and mm²


def extracted_costs(name: str, size_bits: int, width_bits: int, ports: int, kind: str) -> Costs:
    """Between the table's points the figures follow a power law, and outside them they are our own estimate."""
    if kind == "rf":
        note(f"As in ZigZag, {name} (mem_type: rf) costs as much as an SRAM of {_REGISTER_FILE_SCALE} times its size.")
    priced_bits = size_bits * (_REGISTER_FILE_SCALE if kind == "rf" else 1)
    widths = _table()[2]
    wider = next((sizes for width, sizes in widths.items() if width >= width_bits), None)
    if not wider or not min(wider) <= priced_bits <= max(wider):
        note(f"CACTI, as ZigZag runs it, has no memory like {name}, so its costs are our estimate at {NODE_NM} nm.")
        return memory_costs(size_bits, width_bits, NODE_NM)[:3]
    return _between(_table(), (ports, width_bits, priced_bits))


def _between(table: Any, point: tuple[int, ...]) -> Costs:
    if not point:
        return cast(Costs, table)
    logs = np.log([_between(inner, point[1:]) for inner in table.values()])
    read, write, area = (np.exp(np.interp(np.log(point[0]), np.log(list(table)), column)) for column in logs.T)
    return float(f"{read:.6g}"), float(f"{write:.6g}"), float(f"{area:.6g}")


@cache
def _table() -> dict[int, dict[int, dict[int, Costs]]]:
    """By ports, width and size, each rising."""
    table: dict[int, dict[int, dict[int, Costs]]] = {}
    lines = (files("tilewright") / "presets" / "zigzag_sram.csv").read_text(encoding="utf-8").splitlines()
    for ports, width, size, read, write, area in csv.reader(lines[2:]):
        table.setdefault(int(ports), {}).setdefault(int(width), {})[int(size)] = float(read), float(write), float(area)
    return table
