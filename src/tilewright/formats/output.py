"""Writing the files that users ask for: checked before the work starts, and whole or not at all."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from tilewright.errors import UserError
from tilewright.formats.documents import Source


def check_writable(target: Source, others: Iterable[object] = ()) -> None:
    """Refuse a path that cannot be written, or that names one of the command's `others`: its inputs and outputs."""
    with _writing(target):
        path, real = Path(target), Path(target).resolve()
        needed = [path] if _is_stream(path) else [real.parent, *[real] * real.exists()]
        if path.is_dir() or not real.parent.is_dir() or not all(os.access(each, os.W_OK) for each in needed):
            raise UserError(f"Cannot write {target}. Name a file in a folder that exists and is writable.")
    if str(real) in (os.path.realpath(other) for other in others if isinstance(other, str | os.PathLike)):
        raise UserError(f"{target} is an input or another output, and would be overwritten. Name another file.")


def write_whole(target: Source, content: str | bytes) -> None:
    """Replace a file in one step, so that a failure leaves what was there before. Text is written as UTF-8."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    with _writing(target):
        if _is_stream(Path(target)):
            Path(target).write_bytes(data)
            return
        path = Path(target).resolve()
        draft = path.with_name(f".{uuid4().hex}.tmp")
        try:
            draft.write_bytes(data)
            if path.exists():
                shutil.copymode(path, draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _is_stream(path: Path) -> bool:
    """A pipe or a device, such as /dev/stdout, is written to and never replaced."""
    return path.is_fifo() or path.is_char_device()


@contextmanager
def _writing(target: Source) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot write {target}: {error.strerror}. Check the path.") from error
