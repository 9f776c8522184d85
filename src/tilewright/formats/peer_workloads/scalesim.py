"""SCALE-Sim's topology CSV: a row for each convolution, or for each matrix product."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise, takewhile

from tilewright.errors import UserError, listing, located
from tilewright.formats.documents import Source
from tilewright.formats.listed import network_of_layers, on_its_own
from tilewright.sparsity import Sparsity, parse_density
from tilewright.units import parse_count
from tilewright.workload import Layer, Network, builders
from tilewright.workload.builders import Window
from tilewright.workload.graph import Names

# Each column with the headings that it goes by. SCALE-Sim reads the first eight, or four, by their order alone.
_HEADINGS = {
    "name": r"(layer|l)?(name)?",
    "IFMAP height": r"(ifmap|input)h(eight)?",
    "IFMAP width": r"(ifmap|input)w(idth)?",
    "filter height": r"(filter|kernel)h(eight)?",
    "filter width": r"(filter|kernel)w(idth)?",
    "channels": r"(num)?channels?",
    "filters": r"(num)?filters?",
    "stride": r"strides?(h|height)?",
    "stride width": r"strides?w(idth)?",
    "batch": r"batch(size)?",
    "M": "m",
    "N": "n",
    "K": "k",
}
_CONVOLUTION, _PRODUCT = tuple(_HEADINGS)[:8], ("name", "M", "N", "K")
_RATIO = re.compile(r"\d+ *: *\d+")
_NUMBER = re.compile(r"[-+]?\.?\d[\d_.,eE+-]*")
_REMARK = re.compile(r"\s*#(?!N/A\s*$|[A-Z/0]+[!?]\s*$)")  # but not a spreadsheet's #VALUE!

Row = tuple[int, list[str]]


def read_scalesim(text: str, source: Source, name: str) -> Network:
    notes: list[str] = []
    rows = list(_rows(text, source, notes))
    first = next((number for number, (_, cells) in enumerate(rows) if _numbers(cells)), None)
    if first is None:
        raise UserError(f"{source} has no row of sizes. Give a heading, then a name and its sizes for each layer.")
    above = [row for row in reversed(rows[:first]) if sum(map(bool, row[1])) > 2]
    heading = max(above, key=lambda row: len(_known_columns(row[1])), default=None)
    with located(f"{source}, line {(heading or rows[first])[0]}"):
        columns = _columns(heading[1] if heading else [], rows[first][1], notes)
    names, layers, titles = Names(), [], []
    for line, cells in rows[rows.index(heading) + 1 if heading else first :]:
        if heading and cells == heading[1]:
            continue
        if len(cells) == 1:
            titles.append(f'"{cells[0][:40]}" (line {line})')
            continue
        if re.fullmatch(r"(grand )?totals?:?", cells[0], re.IGNORECASE):
            notes.append(f"Line {line} is taken for a row of totals, and is no layer.")
            continue
        with located(f"{source}, line {line}"):
            own = _with_other_cells(cells, columns, heading[1] if heading else [], notes)
            weights = parse_density(_cell(cells, own.get("sparsity")) or 1)
            layer = replace(_layer(cells, own, notes), sparsity=Sparsity(W=weights).over(Sparsity()))
        layers.append(on_its_own(replace(layer, name=names.take(layer.name or f"line{line}"))))
    if titles:
        notes.append(f"Rows without sizes are taken for titles: {listing(titles)}.")
    if split := [layer.name for layer in layers if layer.sizes.get("G", 1) > 1]:
        notes.append(f"As in SCALE-Sim, DP in its name makes a layer depthwise: {listing(split)}.")
    with located(source):
        return replace(network_of_layers(name, layers), notes=tuple(dict.fromkeys(notes)))


def _rows(text: str, source: Source, notes: list[str]) -> Iterator[Row]:
    """The rows that hold anything but a comment, with their line numbers."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=max(",;\t|", key=text.count), skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in takewhile(lambda cell: not _REMARK.match(cell), row)]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield reader.line_num, cells
            elif _numbers([cell.strip() for cell in row]):
                notes.append("Rows that start with # are taken for remarks, and are no layers.")
    except csv.Error as error:
        raise UserError(f"{source}, line {reader.line_num}: this is not CSV ({error}). Check the quotes.") from error


def _numbers(cells: list[str]) -> int:
    """How many cells hold a number, if that is enough for a layer."""
    count = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells[1:])
    return count if count > 1 else 0


def _known_columns(heading: list[str]) -> dict[str, int]:
    found: dict[str, int] = {}
    for place, cell in enumerate(heading):
        letters = re.sub("[^a-z]", "", cell.lower())
        if column := next((x for x, pattern in _HEADINGS.items() if cell and re.fullmatch(pattern, letters)), None):
            found.setdefault(column, place)
    return found


def _columns(heading: list[str], first: list[str], notes: list[str]) -> dict[str, int]:
    """Where each column is: by its heading if all are known, and otherwise by SCALE-Sim's order."""
    found = _known_columns(heading)
    for kind, optional in ((_CONVOLUTION, ("stride width", "batch")), (_PRODUCT, ("batch",))):
        if found.keys() >= set(kind[1:]):
            if [found[column] for column in kind[1:]] != list(range(1, len(kind))):
                notes.append("The columns are read by their headings; SCALE-Sim would go by their order.")
            unnamed = {} if 0 in found.values() else {"name": 0}
            return unnamed | {column: found[column] for column in (*kind, *optional) if column in found}
    kind = _CONVOLUTION if _numbers(first) > 4 or found.keys() & _CONVOLUTION[1:] else _PRODUCT
    columns = {column: place for place, column in enumerate(kind)}
    if any(columns.get(column, place) != place for column, place in found.items()):
        missing = ", ".join(column for column in kind[1:] if column not in found)
        if _numbers(first) < len(kind) - 1:
            raise UserError(f"the heading lacks {missing}. Give the columns {', '.join(kind)}.")
        notes.append(f"The heading lacks {missing}, so as in SCALE-Sim the columns are {', '.join(kind)}.")
    if not heading:
        notes.append("The file has no heading, so its first row is a layer; SCALE-Sim would pass over that row.")
    return columns


def _with_other_cells(
    cells: list[str], columns: dict[str, int], heading: list[str], notes: list[str]
) -> dict[str, int]:
    """The columns of one row. SCALE-Sim 2 takes a ninth number for the stride along the width."""
    own = dict(columns)
    for place, cell in enumerate(cells):
        if place in columns.values() or not cell:
            continue
        if _RATIO.fullmatch(cell):
            own["sparsity"] = place
        elif title := _cell(heading, place):
            notes.append(f"The column {title} is not used.")
        elif not _NUMBER.fullmatch(cell) or place != len(columns):
            notes.append("Cells after the last column are not used.")
        elif _may_be_split(cells, columns):
            raise UserError(f"{cell} stands in a column without a heading. Remove it, or any comma inside a number.")
        elif tuple(columns) == _CONVOLUTION:
            notes.append("A number after the stride is taken for the stride along the width, as in SCALE-Sim 2.")
            own["stride width"] = place
        else:
            notes.append("Cells after the last column are not used.")
    return own


def _may_be_split(cells: list[str], columns: dict[str, int]) -> bool:
    """Whether a row may have a cell too many because a comma marks thousands."""
    groups = [low for high, low in pairwise(cells[1:]) if re.fullmatch(r"\d{1,3},\d{3}", f"{high},{low}")]
    strides = cells[len(columns) - 1 : len(columns) + 1]
    # Shifted by a cell, the number of filters would stand in the stride's place.
    like_strides = "M" not in columns and all(len(stride) == 1 for stride in strides)
    return any(group.startswith("0") or not like_strides for group in groups)


def _cell(cells: list[str], place: int | None) -> str:
    return cells[place] if place is not None and place < len(cells) else ""


def _layer(cells: list[str], columns: dict[str, int], notes: list[str]) -> Layer:
    def size(column: str, default: int | None = None) -> int:
        text = _cell(cells, columns.get(column))
        if not text and default:
            return default
        if not text:
            raise UserError(f"{column} is missing. Give {', '.join(columns)}; start a remark with #.")
        with located(column):
            if re.fullmatch(r"\d{1,3}\.\d{3}", text):
                raise UserError(f"the point in {text} may mark thousands or decimals. Write the number without it.")
            if (count := parse_count(text)) < 1:
                raise UserError(f"{text} is too small. Give 1 or more.")
        return count

    name = _cell(cells, columns.get("name"))
    if "M" in columns:
        rows = size("batch", 1) * size("M")
        return replace(builders.matrix_product(name, rows=rows, columns=size("N"), depth=size("K")), op="Gemm")
    windows = [
        _window(size("IFMAP height"), size("filter height"), size("stride"), notes),
        _window(size("IFMAP width"), size("filter width"), size("stride width", size("stride")), notes),
    ]
    # SCALE-Sim runs a layer with DP in its name once for each channel.
    groups, channels = (size("channels"), 1) if "DP" in name else (1, size("channels"))
    return builders.convolution(
        name, windows, batch=size("batch", 1), groups=groups, filters=size("filters"), channels=channels
    )


def _window(size: int, kernel: int, stride: int, notes: list[str]) -> Window:
    if kernel > size:
        raise UserError(f"a filter of {kernel} does not fit an IFMAP of {size}. Count the padding in the IFMAP.")
    if (size - kernel) % stride:
        notes.append("Where a stride does not divide the IFMAP, the output's size is rounded up, as in SCALE-Sim.")
    return Window(size, 1 - (kernel - size) // stride, kernel, stride)
