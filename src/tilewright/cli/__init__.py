"""The command line. It only parses arguments; each command imports what it needs when it runs."""

import atexit
import gc
import os
import pkgutil
import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from tilewright.cli import commands
from tilewright.errors import UserError

_FIRST = ("map", "evaluate", "explore", "simulate", "kernel")
_NO_CACHE = "no locator available"  # Numba's words when both the installation and the home folder are read-only
_OS_FIX = "Check the path, and that the disk has room."
_JOINED = {
    "--bits": "Join them, as in --bits W=4,I=4.",
    "--sparsity": "Join them, as in --sparsity W=2:4,I=0.5.",
    **dict.fromkeys(("--constraints", "--mapping"), "Put them in one file. Timeloop's files may be joined by commas."),
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command and exit: with 0 on success, and with 2 and a short message for a user's mistake."""
    if arguments is None:
        _collect_less()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *origin, **more: _tell(f"Note: {message}")
            try:
                build_app()(arguments, prog_name="tilewright")
            finally:
                if sys.stdout is not None:
                    sys.stdout.flush()
    except UserError as error:
        _fail(str(error))
    except BrokenPipeError:
        _discard_output()
        sys.exit(1)  # the reader has what it wanted, as with `| head`
    except OSError as error:
        if arguments is None:
            _discard_output()
        _fail(f"Cannot use {error.filename or 'the output'}: {error.strerror or error}. {_OS_FIX}")
    except MemoryError:
        _fail("This needs more memory than the machine has. Use smaller sizes, or fewer layers at a time.")
    except OverflowError as error:
        _fail(f"A size or an index is too large to compute with ({error}). Use smaller sizes or strides.")
    except RuntimeError as error:
        if _NO_CACHE not in str(error):
            raise
        _fail("Compiled code has no folder to be kept in. Set NUMBA_CACHE_DIR to one that you can write to.")


def _fail(message: str) -> None:
    with suppress(OSError):
        _tell(f"Error: {message}")
    sys.exit(2)


def _discard_output() -> None:
    """Python would try to write what is left once more at exit, and print that failure too."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


class _Command(TyperCommand):
    """Of an option that takes one value and is given twice, the parser would keep the last without a word."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = Counter(() if ctx.resilient_parsing else self.make_parser(ctx).parse_args(list(args))[2])
        for option, count in given.items():
            if count > 1 and not option.multiple and not getattr(option, "is_flag", False):
                name = option.opts[0]
                raise UserError(f"{name} is given {count} times. {_JOINED.get(name, 'Keep one.')}")
        if sys.stdout is None:
            raise UserError("The standard output is closed. Send it to a file, or to /dev/null.")
        return super().parse_args(ctx, args)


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
        app.command(name, cls=_Command)(import_module(f"{commands.__name__}.{name}").command)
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
