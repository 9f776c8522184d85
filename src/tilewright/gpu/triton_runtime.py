"""Loading an emitted Triton kernel, and compiling it for a GPU that need not be present."""

import hashlib
import linecache
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from tilewright.gpu.extras import optional
from tilewright.gpu.fused.schedule import FusedSchedule
from tilewright.gpu.schedule import Schedule
from tilewright.gpu.tensors import empty_arguments


class Compiled(NamedTuple):
    ptx: str
    shared_bytes: int


def load(source: str) -> ModuleType:
    """The source as a module. Triton reads a kernel's text back, so it goes into the line cache, not into a file."""
    optional("torch", "triton")
    optional("triton", "triton")
    module = ModuleType(f"tilewright_kernel_{hashlib.sha256(source.encode()).hexdigest()[:16]}")
    name = f"<{module.__name__}>"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    exec(compile(source, name, "exec"), vars(module))
    return module


def compile_triton(schedule: Schedule | FusedSchedule, source: str) -> Compiled:
    """Compile what the launcher would launch. A later launch on such a GPU finds it in Triton's cache."""
    module, triton = load(source), optional("triton", "triton")
    target = optional("triton.backends.compiler", "triton").GPUTarget("cuda", schedule.gpu.capability, 32)
    compiled: list[Any] = []
    for name in vars(module).keys() & {"product", "add_parts", "attention", "join_parts"}:
        setattr(module, name, _CompileOnly(getattr(module, name), compiled))
    triton.runtime.driver.set_active(
        SimpleNamespace(get_current_device=lambda: 0, get_current_stream=lambda _: 0, get_current_target=lambda: target)
    )
    try:
        module.launch(
            **empty_arguments(schedule.group if isinstance(schedule, FusedSchedule) else schedule.product, "meta")
        )
    finally:
        triton.runtime.driver.set_active(None)
    return Compiled(compiled[0].asm["ptx"], compiled[0].metadata.shared)


class _CompileOnly:
    """Stands in for a kernel in `kernel[grid](...)`."""

    def __init__(self, kernel: Any, compiled: list[Any]) -> None:
        self._kernel, self._compiled = kernel, compiled

    def __getitem__(self, grid: tuple[int, ...]) -> Callable[..., None]:
        return lambda *values, **options: self._compiled.append(self._kernel.warmup(*values, grid=grid, **options))
