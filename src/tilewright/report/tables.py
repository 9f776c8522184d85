"""Everything that reaches the terminal. Text stays text here: it is never read as markup or control codes."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from rich.cells import cell_len

Row = Sequence[object]


def plain(text: object) -> str:
    """One line, with control characters spelled out."""
    line = str(text)
    return line if line.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)


class Table(str):
    """A table's text. It keeps its cells, so that a page can show the very table that the terminal does."""

    header: list[str]
    rows: list[list[str]]
    footer: list[str] | None
    sides: str


def table(header: Row, rows: Iterable[Row], *, align: str = "", footer: Row | None = None) -> Table:
    """Aligned columns that are never cut or wrapped, so that a name can be copied and a row found with grep.

    `align` has `l` or `r` for each column; by default the first is left and the others are right.
    """
    lines = [[plain(cell) for cell in row] for row in (header, *rows, *([footer] if footer else []))]
    lines = [line + [""] * (len(header) - len(line)) for line in lines]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    rule = ["─" * width for width in widths]
    body, last = (lines[1:-1], lines[-1]) if footer else (lines[1:], None)
    ruled = [lines[0], rule, *body, *([rule, last] if last else [])]
    sides = (align or "l").ljust(len(header), "r")
    text = Table("\n".join("  ".join(map(_padded, line, widths, sides)).rstrip() for line in ruled))
    text.header, text.rows, text.footer, text.sides = lines[0], body, last, sides
    return text


def _padded(cell: str, width: int, side: str) -> str:
    space = " " * (width - cell_len(cell))
    return cell + space if side == "l" else space + cell


def echo(*blocks: str) -> None:
    """Print blocks of text on standard output, with a blank line between them."""
    _write("\n\n".join(filter(None, blocks)), sys.stdout)


def note(text: str) -> None:
    """Print on standard error."""
    _write(text, sys.stderr)


def note_compiling() -> None:
    note("Compiling the search. This is done once; later runs start at once.")


def print_json(data: object) -> None:
    print(json.dumps(data, allow_nan=False))


def _write(text: str, stream: TextIO) -> None:
    lines = "\n".join(line if line.isprintable() else plain(line) for line in text.split("\n"))
    encoding = stream.encoding or "utf-8"
    print(lines.encode(encoding, "replace").decode(encoding), file=stream, flush=True)


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """Yields `progress(done, total)`. The bar, with the time left, shows on standard error if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(plain(description), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
