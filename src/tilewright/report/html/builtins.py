"""The pages of `list` and `show`."""

from collections.abc import Iterator

from tilewright.commands.list import Listing
from tilewright.commands.schema import Schema
from tilewright.commands.show import Shown
from tilewright.formats.documents import parse_yaml
from tilewright.formats.hardware import load_hardware
from tilewright.report.builtins import listing_table
from tilewright.report.html.blocks import Code, Page, Section
from tilewright.report.html.hierarchy import diagram
from tilewright.report.spreadsheet import Record


def page(result: Listing | Shown | Schema) -> Page:
    if isinstance(result, Listing):
        hint = "`tilewright show NAME` prints one as a file to copy and edit."
        return Page("Built-ins", hint, {}, [Section("All", [listing_table(result)])])
    if isinstance(result, Schema):
        file = Code(str(result), f"{result.kind}.schema.json")
        return Page(str(result.content["title"]), "A JSON Schema for editors.", {}, [Section("File", [file])])
    blocks = [Section("File", [Code(result.yaml, f"{result.name}.yaml")])]
    if result.kind == "accelerators":
        blocks.insert(0, Section("Memory hierarchy", [diagram(load_hardware(result.name))]))
    return Page(result.name, f"One of the built-in {result.kind}.", {}, blocks)


def records(result: Listing | Shown | Schema) -> Iterator[Record]:
    """A row for each built-in, or for each value in a file."""
    if isinstance(result, Listing):
        return ({"name": x.name, "kind": x.kind, "summary": x.summary} for x in result.presets)
    return _values(result.content if isinstance(result, Schema) else parse_yaml(result.yaml, result.name), ())


def _values(content: object, place: tuple[object, ...]) -> Iterator[Record]:
    if isinstance(content, dict | list):
        for key, value in content.items() if isinstance(content, dict) else enumerate(content, 1):
            yield from _values(value, (*place, key))
    else:
        yield {"key": ".".join(map(str, place)), "value": content}
