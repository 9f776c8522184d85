"""NumPy's files, as the inputs and outputs of a simulation."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import UserError
from tilewright.formats.documents import Source

Arrays: TypeAlias = Source | NDArray[Any] | np.generic | Mapping[str, NDArray[Any]]
UNNAMED = ""


def load_arrays(arrays: Arrays) -> dict[str, NDArray[Any]]:
    """By name from an `.npz` file or a mapping, and as `UNNAMED` from an `.npy` file or an array."""
    if isinstance(arrays, np.ndarray | np.generic):
        return {UNNAMED: _native(np.asarray(arrays))}
    if isinstance(arrays, Mapping):
        return {name: _native(np.asarray(values)) for name, values in arrays.items()}
    try:
        with Path(arrays).open("rb") as file:
            return load_arrays(np.load(file, allow_pickle=False))
    except OSError as error:
        raise UserError(f"Cannot read {arrays}: {error.strerror or error}. Check the path.") from error
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise UserError(f"{arrays} is not a whole .npy or .npz file of numbers. Save it with numpy.save.") from error


def save_arrays(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    """All arrays to an `.npz` file, and to any other the first."""
    if path.suffix.lower() != ".npz":
        with path.open("wb") as file:
            np.save(file, next(iter(arrays.values())), allow_pickle=False)
        return
    # numpy.savez takes names as keywords, so it cannot store one such as `file`.
    with zipfile.ZipFile(path, "w") as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values, allow_pickle=False)


def _native(values: NDArray[Any]) -> NDArray[Any]:
    return values.astype(values.dtype.newbyteorder("="), copy=False)
