"""A stand-in for a GPU's graphs and clock, so that tuning and the benchmark run under Triton's interpreter."""

import sys
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from unittest import mock

import torch

import tilewright
from tilewright.gpu import measure
from tilewright.gpu.catalog import load_gpu
from tilewright.gpu.tensors import random_arguments

BENCHMARKS = Path(__file__).parents[2] / "benchmarks" / "gpu"


class Clock:
    """Time passes only when a graph is replayed, by what its launches were said to take."""

    def __init__(self):
        self.now_us, self.capturing = 0.0, None

    def graph(self):
        graph = mock.Mock(us=0.0)
        graph.capture_begin = lambda: setattr(self, "capturing", graph)
        graph.capture_end = lambda: setattr(self, "capturing", None)
        graph.replay = lambda: setattr(self, "now_us", self.now_us + graph.us)
        return graph

    def event(self, enable_timing):
        event = mock.Mock()
        event.record = lambda: setattr(event, "us", self.now_us)
        event.elapsed_time = lambda end: (end.us - event.us) / 1e3
        return event

    def taking(self, microseconds, launch):
        def start(**tensors):
            if self.capturing is None:
                return launch(**tensors)
            self.capturing.us += microseconds

        return start


@contextmanager
def gpu(microseconds):
    """An H100 on which the kernel of a configuration takes `microseconds(config)`."""
    clock, launcher_of = Clock(), measure.launcher_of
    cuda = {"CUDAGraph": clock.graph, "Event": clock.event, "stream": nullcontext, "is_available": lambda: True}
    cuda |= dict.fromkeys(("Stream", "current_stream", "synchronize"), mock.Mock())
    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(torch.cuda, get_device_capability=lambda: (9, 0), **cuda))
        stack.enter_context(
            mock.patch.multiple(
                measure,
                MAX_INPUT_SETS=2,
                random_arguments=lambda product, _: random_arguments(product, "cpu"),
                launcher_of=lambda chosen: clock.taking(microseconds(chosen.config), launcher_of(chosen)),
            )
        )
        torch.manual_seed(0)
        yield clock


def tuned(times, *arguments, **options):
    with gpu(times.__getitem__):
        return tilewright.kernel(*arguments, tune=True, **options)


def attention_table(shapes):
    """PyTorch's attention takes 6 µs, and ours 3."""
    with gpu(lambda config: 3.0) as clock, mock.patch.object(sys, "path", [str(BENCHMARKS), *sys.path]):
        import benchmark

        attend = benchmark._attend
        with mock.patch.multiple(
            benchmark,
            launcher_of=measure.launcher_of,
            _attend=lambda *how, **tensors: clock.taking(6.0, partial(attend, *how))(**tensors),
            ATTENTIONS=shapes,
            TUNED=2,
        ):
            return benchmark.against_attention(load_gpu("h100")).rows


def vendor_table(shapes, vendor_us, times):
    with gpu(times.__getitem__) as clock, mock.patch.object(sys, "path", [str(BENCHMARKS), *sys.path]):
        import benchmark

        vendor = benchmark.vendor
        with mock.patch.multiple(
            benchmark,
            launcher_of=measure.launcher_of,
            vendor=lambda shape: clock.taking(vendor_us[shape.op], vendor(shape)),
            vendor_shapes=lambda: map(benchmark.Shape.parse, shapes),
            TUNED=2,
        ):
            table = benchmark.against_vendor(load_gpu("h100"))
    return [*table.rows, table.footer]
