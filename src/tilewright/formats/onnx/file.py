"""Reading an ONNX file without its weights.

Protobuf can only parse a message whole, so the large tensors' values are cut out of the bytes first.
"""

import mmap
from pathlib import Path

from google.protobuf.descriptor import Descriptor  # type: ignore[import-untyped, unused-ignore]
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import ModelProto, TensorProto, load_model_from_string

from tilewright.errors import UserError

MAX_KEPT_TENSOR_BYTES = 16 * 2**10  # shapes, axes and scales are far smaller
MAX_GRAPH_BYTES = 256 * 2**20
MAX_NESTING = 64

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_VALUE_FIELDS = {field.number for field in TensorProto.DESCRIPTOR.fields if field.name.endswith("_data")} - {
    TensorProto.EXTERNAL_DATA_FIELD_NUMBER
}


def read_structure(path: Path) -> ModelProto:
    """The model in a file. Large tensors keep their names, types and shapes, and have no values."""
    try:
        with path.open("rb") as file:
            if not path.stat().st_size:
                raise UserError("the file is empty. Export the model again.")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                return load_model_from_string(_without_values(content, 0, len(content), ModelProto.DESCRIPTOR, 0))
    except OSError as error:
        raise UserError(f"cannot read it: {error.strerror}. Check the path.") from error
    except DecodeError as error:
        raise UserError(
            f"this is not a whole ONNX model ({error}). If it is cut short, or a Git LFS pointer, fetch it again."
        ) from error


def _without_values(content: mmap.mmap, start: int, end: int, message: Descriptor, depth: int) -> bytes:
    """A message's bytes, less the values of the large tensors anywhere inside it."""
    if depth > MAX_NESTING:
        raise UserError(f"its graphs nest deeper than the limit of {MAX_NESTING} levels. Flatten them.")
    kept = bytearray()
    while start < end:
        key, body, stop = _field(content, start, end)
        field = message.fields_by_number.get(key >> 3)
        if message is TensorProto.DESCRIPTOR and key >> 3 in _VALUE_FIELDS:
            _release(content, stop)
        elif stop - body > MAX_KEPT_TENSOR_BYTES and field and field.message_type:
            inner = _without_values(content, body, stop, field.message_type, depth + 1)
            kept += _encoded(key) + _encoded(len(inner)) + inner
        elif len(kept) + stop - start > MAX_GRAPH_BYTES:
            raise UserError(f"its graph, weights apart, is over the limit of {MAX_GRAPH_BYTES >> 20} MiB. Split it.")
        else:
            kept += content[start:stop]
        start = stop
    return bytes(kept)


def _release(content: mmap.mmap, end: int) -> None:
    """The system maps whole runs of pages around each one that is read; hand them back, or they add up."""
    if hasattr(mmap, "MADV_DONTNEED"):
        content.madvise(mmap.MADV_DONTNEED, 0, end)


def _field(content: mmap.mmap, start: int, end: int) -> tuple[int, int, int]:
    """The key of the field at `start`, and where its value starts and stops."""
    key, body = _varint(content, start, end)
    if key & 7 == _VARINT:
        stop = _varint(content, body, end)[1]
    elif key & 7 == _DELIMITED:
        length, body = _varint(content, body, end)
        stop = body + length
    else:
        stop = body + _FIXED_BYTES.get(key & 7, end + 1)
    if stop > end or not key >> 3:
        raise DecodeError(f"the field at byte {start:,} is broken")
    return key, body, stop


def _varint(content: mmap.mmap, start: int, end: int) -> tuple[int, int]:
    value = 0
    for place in range(start, min(end, start + 10)):
        value |= (content[place] & 0x7F) << 7 * (place - start)
        if content[place] < 0x80:
            return value, place + 1
    raise DecodeError(f"the number at byte {start:,} is broken")


def _encoded(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _encoded(value >> 7)
