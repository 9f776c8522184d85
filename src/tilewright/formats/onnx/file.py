"""Reading an ONNX file without its weights, and later each weight that is asked for.

Protobuf can only parse a message whole, so the large tensors' values are cut out of the bytes first.
"""

import math
import mmap
import os
from pathlib import Path

from google.protobuf.descriptor import Descriptor  # type: ignore[import-untyped, unused-ignore]
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import ModelProto, TensorProto, helper, load_model_from_string, load_tensor_from_string

from tilewright.errors import UserError

MAX_KEPT_TENSOR_BYTES = 16 * 2**10  # shapes, axes and scales are far smaller
MAX_GRAPH_BYTES = 256 * 2**20
MAX_NESTING = 64

_SPAN = "tilewright.span"  # where a tensor whose values were cut out lies in the file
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


def filled(tensor: TensorProto, path: Path | None) -> TensorProto:
    """The tensor with its values, from the model's file at `path` or from its external data."""
    span = next((entry.value for entry in tensor.metadata_props if entry.key == _SPAN), None)
    if tensor.data_location != TensorProto.EXTERNAL and span is None:
        return tensor
    if path is None:
        raise UserError(
            f"the constant {tensor.name} is external data. Give the model's path, or load it with its data."
        )
    try:
        if tensor.data_location != TensorProto.EXTERNAL:
            start, end = map(int, str(span).split())
            return load_tensor_from_string(_bytes_at(path, start, end - start))
        entries = {entry.key: entry.value for entry in tensor.external_data}
        most = math.prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        length = min(int(entries.get("length", most)), most)
        content = _bytes_at(_data_file(path, entries["location"]), int(entries.get("offset", 0)), length)
    except (OSError, ValueError, KeyError, OverflowError, DecodeError) as error:
        reason = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else error
        raise UserError(
            f"cannot read the constant {tensor.name} ({reason}). "
            "Check that the model is whole, with any data files beside it."
        ) from error
    return TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=content)


def lacks_weights(model: ModelProto, path: Path) -> bool:
    """Whether a model names a data file that is not there, as those do that are passed round for their shapes."""
    tensors = model.graph.initializer
    files = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    return not all(os.path.lexists(path.parent / name) for name in files)


def _data_file(model: Path, location: str) -> Path:
    """A model may not name files elsewhere. In a cache such as Hugging Face's, it and its data link to one store."""
    file = (model.parent / location).resolve()
    is_plain = not Path(location).is_absolute() and ".." not in Path(location).parts
    if not is_plain or not any(map(file.is_relative_to, (model.parent.resolve(), model.resolve().parent))):
        raise ValueError(f"{location} leads out of the model's folder")
    if file.exists() and not file.is_file():
        raise ValueError(f"{location} is no file")
    return file


def _bytes_at(path: Path, start: int, length: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(max(0, min(length, path.stat().st_size - start)))


def _without_values(content: mmap.mmap, start: int, end: int, message: Descriptor, depth: int) -> bytes:
    """A message's bytes, less the values of the large tensors anywhere inside it."""
    if depth > MAX_NESTING:
        raise UserError(f"its graphs nest deeper than the limit of {MAX_NESTING} levels. Flatten them.")
    kept = bytearray()
    if message is TensorProto.DESCRIPTOR:
        kept += TensorProto(metadata_props=[{"key": _SPAN, "value": f"{start} {end}"}]).SerializeToString()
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
