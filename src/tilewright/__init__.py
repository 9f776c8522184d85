"""Provably best mappings of neural networks onto accelerators.

Each command is a function here: `map`, `evaluate`, `explore`, `simulate`, `kernel`, `list`, `show` and `schema`.
They load on first use, so that importing the package costs nothing.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from tilewright.errors import DoesNotFit, UserError

# `map` and `list` are left out, so that a star import does not hide Python's own.
__all__ = ["DoesNotFit", "UserError", "evaluate", "explore", "kernel", "schema", "show", "simulate"]
_COMMANDS = ("evaluate", "explore", "kernel", "list", "map", "schema", "show", "simulate")

if TYPE_CHECKING:
    from tilewright.commands.evaluate import evaluate
    from tilewright.commands.explore import explore
    from tilewright.commands.kernel import kernel
    from tilewright.commands.list import list as list
    from tilewright.commands.map import map as map
    from tilewright.commands.schema import schema
    from tilewright.commands.show import show
    from tilewright.commands.simulate import simulate
else:

    class _Package(ModuleType):
        def __getattr__(self, name: str) -> object:
            if name not in _COMMANDS:
                raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
            return getattr(import_module(f"tilewright.commands.{name}"), name)

        def __setattr__(self, name: str, value: object) -> None:
            # Importing the subpackage `explore` would otherwise replace the function of that name.
            if not (name in _COMMANDS and isinstance(value, ModuleType)):
                super().__setattr__(name, value)

        def __dir__(self) -> list[str]:
            return sorted({*super().__dir__(), *_COMMANDS})

    sys.modules[__name__].__class__ = _Package
