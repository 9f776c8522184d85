"""The methods that every result has. The report is imported only when one of them is called."""

from os import PathLike


class Viewable:
    """A result that can be a page, a spreadsheet's rows, or a notebook cell's output."""

    def to_html(self, path: str | PathLike[str] | None = None) -> str:
        """The page that `--html` writes. With a `path` it is also saved there."""
        from tilewright.report import exports

        return exports.saved(exports.html_of(self), path)

    def to_csv(self, path: str | PathLike[str] | None = None) -> str:
        """The table that `--csv` writes. With a `path` it is also saved there."""
        from tilewright.report import exports

        return exports.saved(exports.csv_of(self), path)

    def _repr_html_(self) -> str:
        from tilewright.report.html.render import framed

        return framed(self.to_html())
