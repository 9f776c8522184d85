"""Importing the optional packages, with the install line if one is missing."""

from importlib import import_module
from typing import Any

from tilewright.errors import UserError, install_line


def optional(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise UserError(f"This needs {module}, which cannot be imported ({error}). {install_line(extra)}") from error
