"""Numba pipelines that compile a deep tree of small kernels once.

Numba optimises each function together with everything that it calls, and makes machine code of the lot, so a
leaf is compiled again for every level above it. That took most of the first run's time. Here the kernels are
only linked, and the entry point alone is optimised.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any

from numba.core import event
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.types import Record

# For closures, array expressions and forced inlining, which no kernel has.
UNUSED_PASSES = {"inline_closure_likes", "nopython_rewrites", "inline_inlinables", "inline_overloads", "with_lifting"}


class _LinkOnly(JITCodeLibrary):  # type: ignore[misc]
    _finalized = False

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        # There is no machine code in which to store the function's environment, and kernels use none.
        return SimpleNamespace(set_env=lambda name, env: None) if self._finalized else self._codegen


class _Scalar(JITCodeLibrary):  # type: ignore[misc]
    """The kernels' loops run a few times each, so vectorising them only makes them larger and slower."""

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager(opt=2, loop_vectorize=False)
        passes.run(self._final_module, builder)


def _pipeline(library: type) -> type:
    class Pipeline(Compiler):  # type: ignore[misc]
        def compile_extra(self, function: Any) -> Any:
            self.state.library = library(self.state.targetctx.codegen(), function.__qualname__)
            self.state.library.enable_object_caching()
            return super().compile_extra(function)

        def define_pipelines(self) -> Any:
            (manager,) = super().define_pipelines()
            manager.passes = [(step, what) for step, what in manager.passes if step.name() not in UNUSED_PASSES]
            manager.finalize()
            return [manager]

    return Pipeline


KERNEL, ENTRY_POINT = _pipeline(_LinkOnly), _pipeline(_Scalar)


class _FirstCompile(event.Listener):  # type: ignore[misc]
    def __init__(self, on_compile: Callable[[], None]) -> None:
        self.pending = [on_compile]

    def on_start(self, _: object) -> None:
        while self.pending:
            self.pending.pop()()

    def on_end(self, _: object) -> None:
        pass


@contextmanager
def announcing(on_compile: Callable[[], None]) -> Iterator[None]:
    """Call `on_compile` before anything is compiled. Compiling makes little garbage, so collection waits."""
    collecting = gc.isenabled()
    gc.disable()
    # Numba spells out the records' types thousands of times, for messages that it never shows.
    spell, Record.__repr__ = Record.__repr__, cache(Record.__repr__)  # type: ignore[method-assign]
    try:
        with event.install_listener("numba:compile", _FirstCompile(on_compile)):
            yield
    finally:
        Record.__repr__ = spell  # type: ignore[method-assign]
        if collecting and gc.get_count()[0] > 10 * gc.get_threshold()[0] and not gc.get_freeze_count():
            gc.freeze()  # this pair moves all that was loaded to the oldest generation without walking through it
            gc.unfreeze()
        if collecting:
            gc.enable()
