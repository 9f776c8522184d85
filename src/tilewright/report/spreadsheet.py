"""Entries of a result's JSON as CSV. Numbers stay exact, and text never becomes a formula."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping

from tilewright.report.tables import plain

Record = Mapping[str, object]
_FORMULA_STARTS = ("=", "+", "-", "@")


def to_csv(records: Iterable[Record]) -> str:
    """A row for each record. Nested keys are joined with dots, and lists are left to the JSON."""
    rows = [dict(_flat(record)) for record in records]
    columns = list(dict.fromkeys(key for row in rows for key in row))
    text = io.StringIO()
    # Text is quoted because some spreadsheets also split at semicolons, where a new formula could start.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def _flat(record: Record, prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in record.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        elif not isinstance(value, list | tuple):
            yield f"{prefix}{key}", value


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = plain(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
