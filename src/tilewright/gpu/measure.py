"""Checking and timing kernels on a GPU that is present."""

import statistics
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from tilewright.errors import DoesNotFit, UserError
from tilewright.gpu.cuda_runtime import compile_cuda, launcher
from tilewright.gpu.device import Gpu
from tilewright.gpu.emit import source_of
from tilewright.gpu.emit.cuda import launch_of
from tilewright.gpu.extras import optional
from tilewright.gpu.fused.group import Group
from tilewright.gpu.fused.schedule import FusedSchedule
from tilewright.gpu.product import Product
from tilewright.gpu.ranking import Ranked
from tilewright.gpu.schedule import Schedule, schedule
from tilewright.gpu.tensors import (
    FUSED_ROUNDINGS,
    TOLERANCE,
    Arguments,
    Guarded,
    empty_arguments,
    expected,
    expected_rows,
    kernel_error,
    random_arguments,
)
from tilewright.gpu.tiling import Emit
from tilewright.gpu.triton_runtime import load

Launcher = Callable[..., object]
TUNED = 8  # how many of the first configurations are timed, unless the user says
MAX_INPUT_SETS = 16
_INPUT_BYTES = 2**29  # of all sets together, ten times an L2


class WrongResult(RuntimeError):
    """A kernel's values differ from the reference's."""


def require_gpu(gpu: Gpu) -> None:
    torch = optional("torch", "triton")
    if not torch.cuda.is_available():
        raise UserError("Timing kernels needs a GPU, and PyTorch finds none. Leave out --tune to let the model choose.")
    major, minor = torch.cuda.get_device_capability()
    if 10 * major + minor != gpu.capability:
        raise UserError(
            f"The kernels are for the {gpu.name}, and this GPU is the {torch.cuda.get_device_name()}. "
            "Name it with --gpu, or leave out --tune."
        )


def launcher_of(chosen: Schedule | FusedSchedule) -> Launcher:
    source = source_of(chosen)
    if isinstance(chosen, Schedule) and chosen.emit == "cuda":
        return launcher(compile_cuda(source, chosen.gpu.capability), launch_of(chosen))
    launch: Launcher = load(source).launch
    return launch


class Bench:
    """Random inputs for a product or a group. Launches rotate over several sets, so only small ones run from L2."""

    def __init__(self, product: Product | Group) -> None:
        self.product, self._torch = product, optional("torch", "triton")
        self.name = product.name if isinstance(product, Group) else product.original.name
        self.tolerance = TOLERANCE[product.number.name] * (FUSED_ROUNDINGS if isinstance(product, Group) else 1)
        tensors = (
            x
            for value in empty_arguments(product, "meta").values()
            for x in (value if isinstance(value, list) else [value])
        )
        count = min(MAX_INPUT_SETS, max(1, _INPUT_BYTES // sum(x.nbytes for x in tensors)))
        try:
            self.sets: list[Arguments] = [random_arguments(product, "cuda") for _ in range(count)]
            self._guarded = Guarded(self.sets[0]["out"])
            self.sets[0]["out"] = self._guarded.tensor
            if isinstance(product, Group):
                self._rows, self.expected = expected_rows(product, self.sets[0])
            else:
                self._rows, self.expected = [], expected(product, self.sets[0])
        except self._torch.OutOfMemoryError as error:
            raise DoesNotFit(
                f"The GPU's free memory does not hold {self.name}'s tensors and the values to check "
                "them against. Tune a smaller batch, or leave out --tune."
            ) from error

    def check(self, launch: Launcher, what: object, tolerance: float | None = None) -> float:
        """The relative error of a function that writes `out`, or that returns its result."""
        out = self.sets[0]["out"].fill_(2**31 - 1 if self.product.number.is_integer else float("nan"))
        returned = launch(**self.sets[0])
        if not self._guarded.is_intact:
            raise WrongResult(f"{what} writes outside the output of {self.name}.")
        result: Any = out if returned is None else returned
        error = kernel_error(result.flatten(0, -2)[self._rows] if self._rows else result, self.expected)
        if error > (self.tolerance if tolerance is None else tolerance) or result.isnan().any():
            raise WrongResult(f"{what} is off by {error:.2g} on {self.name}, or leaves results out.")
        return error

    def time_us(self, launchers: Sequence[Launcher], rounds: int = 7) -> list[float]:
        return time_us(launchers, self.sets, rounds)


def time_us(launchers: Sequence[Launcher], sets: Sequence[Arguments], rounds: int = 7) -> list[float]:
    """Each function's median time a call, under a CUDA graph. They take turns, so all see the same temperature."""
    torch = optional("torch", "triton")
    calls = [*sets] * (2 if len(sets) > 1 else 1)
    graphs = [_captured(torch, launch, calls, len(sets)) for launch in launchers]
    samples: list[list[float]] = [[] for _ in graphs]
    for turn in range(rounds):
        # Under a power limit a kernel inherits the clock that the one before it left, so the order changes too.
        for number in list(range(len(graphs)))[:: -1 if turn % 2 else 1]:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            graphs[number].replay()
            start.record()
            graphs[number].replay()
            end.record()
            end.synchronize()
            samples[number].append(1e3 * start.elapsed_time(end) / len(calls))
    return [statistics.median(times) for times in samples]


def tune(
    product: Product | Group, gpu: Gpu, emit: Emit, ranked: Sequence[Ranked], tensor_cores: bool = True
) -> list[Ranked]:
    """Check and time the given configurations, and order them by what was measured."""
    require_gpu(gpu)
    bench = Bench(product)
    if isinstance(product, Group):
        launchers = [launcher_of(FusedSchedule(product, gpu, x.config)) for x in ranked]
    else:
        launchers = [launcher_of(schedule(product, gpu, x.config, emit, tensor_cores)) for x in ranked]
    for launch, candidate in zip(launchers, ranked, strict=True):
        bench.check(launch, candidate.config)
    timed = sorted(zip(bench.time_us(launchers), range(len(ranked)), strict=True))
    return [ranked[number]._replace(measured_us=time) for time, number in timed]


def _captured(torch: Any, launch: Launcher, calls: Sequence[Arguments], sets: int) -> Any:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        launch(**calls[0])
        graph.capture_begin()
        # A function that allocates its results must rotate over as many buffers as one that writes `out`,
        # or L2 would favour one of the two.
        results = deque((launch(**arguments) for arguments in calls), maxlen=sets - 1)
        graph.capture_end()
    del results
    torch.cuda.synchronize()
    return graph
