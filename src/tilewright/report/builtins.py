"""The built-ins as text."""

from tilewright.commands.list import Listing
from tilewright.report.tables import Table, table


def listing_table(result: Listing) -> Table:
    rows = [(preset.name, preset.kind.removesuffix("s"), preset.summary) for preset in result.presets]
    return table(("Name", "Kind", "What it is"), rows, align="lll")
