"""The number formats that the chip stores, and how stored values stand for real ones."""

from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

Values: TypeAlias = NDArray[Any]


class Type(StrEnum):
    INT8 = "int8"
    UINT8 = "uint8"
    INT32 = "int32"
    BFLOAT16 = "bfloat16"
    FLOAT16 = "float16"
    FLOAT32 = "float32"

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(ml_dtypes.bfloat16 if self is Type.BFLOAT16 else self.value)

    @cached_property
    def bytes(self) -> int:
        return self.dtype.itemsize

    @cached_property
    def integer(self) -> bool:
        return self.dtype.kind in "iu"


class Encoding(NamedTuple):
    """A stored value `q` stands for `(q - zero) * scale`."""

    dtype: np.dtype[Any]
    scale: float = 1.0
    zero: int = 0

    def decode(self, stored: Values) -> Values:
        """The real values. Without a scale or a zero point they keep their type, so nothing is rounded."""
        if self.scale == 1 and not self.zero:
            return stored
        real = stored.astype(np.float32)
        real -= np.float32(self.zero)
        real *= np.float32(self.scale)
        return real

    def encode(self, real: ArrayLike) -> Values:
        """The nearest stored values. Integers round ties to even and saturate, as ONNX's do."""
        values = np.asarray(real)
        if self.dtype.kind not in "iu" or (values.dtype.kind in "iub" and self.scale == 1 and not self.zero):
            with np.errstate(over="ignore"):
                return values.astype(self.dtype, copy=False)
        exact = np.float32 if self.dtype.itemsize < 4 else np.float64
        limits = np.iinfo(self.dtype)
        steps = np.divide(values, exact(self.scale), out=np.empty(values.shape, exact), casting="unsafe")
        np.rint(steps, out=steps)
        steps += exact(self.zero)
        with np.errstate(invalid="ignore"):
            np.clip(steps, limits.min, limits.max, out=steps)
            return np.asarray(steps, self.dtype)


FLOAT32 = Encoding(Type.FLOAT32.dtype)


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)
