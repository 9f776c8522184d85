"""The command line. It only parses arguments; each command imports what it needs when it runs."""

import atexit
import gc
import pkgutil
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from tilewright.cli import commands
from tilewright.errors import UserError

_FIRST = ("map", "evaluate", "explore", "simulate", "kernel")
_NO_CACHE = "no locator available"  # Numba's words when both the installation and the home folder are read-only


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command and exit: with 0 on success, and with 2 and a short message for a user's mistake."""
    if arguments is None:
        _collect_less()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *origin, **more: _tell(f"Note: {message}")
            build_app()(arguments, prog_name="tilewright")
    except UserError as error:
        _tell(f"Error: {error}")
        sys.exit(2)
    except RuntimeError as error:
        if _NO_CACHE not in str(error):
            raise
        _tell("Error: Compiled code has no folder to be kept in. Set NUMBA_CACHE_DIR to one that you can write to.")
        sys.exit(2)


def _collect_less() -> None:
    """Searching the imported libraries for garbage, as they load and again at exit, takes a sixth of a short run."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def _tell(text: str) -> None:
    from tilewright.report.tables import note

    note(text)


def build_app() -> typer.Typer:
    """Every module in `cli/commands` is a command, run by its function `command`."""
    # Help in Rich's style takes longer to import than all the rest of `--help`.
    app = typer.Typer(
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    app.callback()(_root)
    found = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    for name in sorted(found, key=lambda name: (*_FIRST, name).index(name)):
        app.command(name)(import_module(f"{commands.__name__}.{name}").command)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"tilewright {version('tilewright')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Provably best mappings of neural networks onto accelerators."""
