"""Results as files: the page of `--html` and the table of `--csv`."""

from importlib import import_module
from types import ModuleType

from tilewright.formats.documents import Source
from tilewright.formats.output import check_writable, write_whole
from tilewright.report import spreadsheet
from tilewright.report.tables import note, plain

# By name, so that one command's page does not import the other commands.
_VIEWS = {
    "Result": "plans",
    "Evaluation": "plans",
    "Comparison": "plans",
    "Exploration": "explore",
    "Simulation": "simulate",
    "Kernel": "kernel",
    "Listing": "builtins",
    "Shown": "builtins",
    "Schema": "builtins",
}


class Exports:
    """The files that a command was asked for. Make it before the work, so that a wrong path costs no time.

    `others` are the command's other paths, which neither file may overwrite.
    """

    def __init__(self, html: Source | None, csv: Source | None, *others: object) -> None:
        check_writable((html, csv), others)
        self._wanted = [(path, view) for path, view in ((html, html_of), (csv, csv_of)) if path is not None]

    def write(self, result: object) -> None:
        for path, text in [(path, view(result)) for path, view in self._wanted]:
            write_whole(path, text)
            note(f"Wrote {plain(path)}.")


def html_of(result: object) -> str:
    from tilewright.report.html.render import render

    return render(_views(result).page(result))


def csv_of(result: object) -> str:
    return spreadsheet.to_csv(_views(result).records(result))


def saved(text: str, path: Source | None) -> str:
    if path is not None:
        check_writable([path])
        write_whole(path, text)
    return text


def _views(result: object) -> ModuleType:
    """The module with a result's `page` and its `records`."""
    name = next(_VIEWS[kind.__name__] for kind in type(result).__mro__ if kind.__name__ in _VIEWS)
    return import_module(f"tilewright.report.html.{name}")
