"""What a page is made of. Every string in these values is text, never markup."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from tilewright.report.tables import Table


class Section(NamedTuple):
    title: str
    blocks: Sequence[Block]
    hint: str = ""


class Columns(NamedTuple):
    """Side by side, where the window is wide enough."""

    blocks: Sequence[Block]


class Tabs(NamedTuple):
    """One at a time, under buttons with their names."""

    pages: Mapping[str, Sequence[Block]]


class Code(NamedTuple):
    text: str
    download: str = ""  # the name under which the reader can save it


class Chart(NamedTuple):
    """A Plotly figure. A click on a point opens the panel whose number, from 0, is the point's `customdata`."""

    name: str
    figure: dict[str, Any]
    legend: Sequence[tuple[int, str, str]] = ()  # a trace's number, its name as Plotly's label and its colour


class Picker(NamedTuple):
    """A table whose rows open the page's panels, in their order."""

    table: Table
    marked: int | None = None


class Renumbered(NamedTuple):
    """Blocks whose points and rows open the `panels` of these numbers, in place of the page's first ones."""

    panels: Sequence[int]
    blocks: Sequence[Block]


class Box(NamedTuple):
    """A memory in a `Diagram`. Rows count from 1 at the top, and columns from 1 at the left."""

    name: str
    facts: Sequence[str]
    operands: Sequence[str]
    row: int
    columns: range


class Diagram(NamedTuple):
    """Memories above the array, with a lane down which each operand travels from the row of its home."""

    boxes: Sequence[Box]
    lanes: Mapping[str, int]
    array: Box


class Stepper(NamedTuple):
    """An array's cells, frame by frame."""

    legend: str
    frames: Sequence[Mapping[str, object]]


# A `Table` is a `str` too; any other is a paragraph.
Block: TypeAlias = str | Section | Columns | Tabs | Code | Chart | Picker | Renumbered | Diagram | Stepper


class Panel(NamedTuple):
    """What a click opens. Panels that share one `blocks` object store it once."""

    title: str
    subtitle: str
    blocks: Sequence[Block]
    own: Sequence[Block] = ()  # before those, and not shared


class Page(NamedTuple):
    title: str
    subtitle: str
    headlines: Mapping[str, str]
    blocks: Sequence[Block]
    panels: Sequence[Panel] = ()
    notes: Sequence[str] = ()
    opened: int | None = None  # the panel that shows at first
