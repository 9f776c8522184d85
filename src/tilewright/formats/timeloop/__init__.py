"""The files of Timeloop and Accelergy: problems, architectures, tables of costs, constraints and mappings.

The readers are imported only once such a file is met.
"""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

from tilewright.formats.documents import MAX_JSON_BYTES, joined_parts, read_text

if TYPE_CHECKING:
    from tilewright.formats.timeloop.files import Specification

_KEY = r"(architecture|arch|problem|mapping|mapspace|mapper|\w*constraints|ERT|ART|variables|compound_components)"
_TOP_LEVEL = re.compile(rf"""(^|\A[\s{{]+)["']?{_KEY}["']? *:""", re.MULTILINE)
_OURS = ("layers", "memories", "results")


def recognises(text: str) -> bool:
    return bool(_TOP_LEVEL.search(text)) and not re.search(rf"^({'|'.join(_OURS)}) *:", text, re.MULTILINE)


def specification(given: object) -> Specification | None:
    """The content of files, a folder or a dict, if they are Timeloop's."""
    if (
        isinstance(given, dict)
        and any(re.fullmatch(_KEY, str(key)) for key in given)
        and given.keys().isdisjoint(_OURS)
    ):
        from tilewright.formats.timeloop.files import of_data

        return of_data(given, "accelerator")
    if isinstance(given, str | os.PathLike) and any(map(_is_theirs, joined_parts(given))):
        from tilewright.formats.timeloop.files import read

        return read(given)
    return None


def _is_theirs(part: str) -> bool:
    from tilewright.formats.presets import presets

    if part.lower() in presets("accelerators"):
        return False
    if os.path.isdir(part) or part.lower().endswith(".map.txt"):  # noqa: PTH112, which unlike Path's never raises
        return True
    return os.path.isfile(part) and recognises(read_text(part, MAX_JSON_BYTES))  # noqa: PTH113
