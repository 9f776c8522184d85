"""Writing the files that users ask for: checked before the work starts, and whole or not at all."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from tilewright.errors import UserError
from tilewright.formats.documents import Source, joined_parts


def check_writable(targets: Iterable[Source | None], others: Iterable[object] = ()) -> None:
    """Refuse a target that cannot be written, or that is another target or one of the command's `others` files."""
    named = (part for other in others if isinstance(other, str | os.PathLike) for part in joined_parts(other))
    taken = {os.path.realpath(part) for part in named}
    for target in (target for target in targets if target is not None):
        path, real = Path(target), Path(os.path.realpath(target))
        with _writing(target):
            needed = [path] if _is_stream(path) else [real.parent, *[real] * real.exists()]
            if path.is_dir() or not real.parent.is_dir() or not all(os.access(each, os.W_OK) for each in needed):
                raise UserError(f"Cannot write {target}. Name a file in a folder that exists and is writable.")
        if str(real) in taken:
            raise UserError(f"{target} is an input or another output, and would be overwritten. Name another file.")
        taken.add(str(real))


def write_whole(target: Source, text: str) -> None:
    with replacing(target) as draft:
        draft.write_bytes(text.encode())


@contextmanager
def replacing(target: Source) -> Iterator[Path]:
    """Yields a path with the target's suffix, which replaces it in one step. A failure leaves what was there."""
    with _writing(target):
        if _is_stream(Path(target)):
            yield Path(target)
            return
        path = Path(os.path.realpath(target))
        draft = path.with_name(f".{uuid4().hex}{Path(target).suffix}")
        try:
            yield draft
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
