"""Choosing how real numbers become bytes, from the ranges that a run in float32 finds.

A tensor has one scale and zero point. Beside it, each channel may have a factor that evens out outliers, which the
weights that meet the channel take back (SmoothQuant, Xiao et al., ICML 2023). And where the host writes a tensor, it
finds a scale for each row as it goes.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tilewright.errors import UserError
from tilewright.tpu.numbers import Values
from tilewright.workload import Digit, Expr, Layer, Network, Operand, View, values
from tilewright.workload.view import merged

LOW, HIGH = -128, 127
_SCALE_BITS = 9
_QUIET = 2**-6  # a channel counts as at least this share of the loudest
_ENOUGH = 1024  # values of a channel from which its peak begins to tell about other inputs
_OUTLIER = 4  # times the peak that nine channels in ten stay under


class Channels(NamedTuple):
    """A tensor as outer × channels × inner."""

    outer: int
    size: int
    inner: int

    def along(self, view: View, table: str, rows: bool = False) -> View | None:
        """Each element's place in a table of the channels, or of the rows: the outer dimension."""
        strides = (1, 0, 0) if rows else (0, 1, 0)
        return view.within(View(table, tuple(merged([Digit(*digit)]) for digit in zip(self, strides, strict=True))))


@dataclass(frozen=True)
class Encoding:
    """A code stands for `(code - zero) * scale * factor of its channel * scale of its row + origin`."""

    scale: float
    zero: int
    channels: Channels | None = None
    factors: Values | None = None
    has_rows: bool = False
    origin: float = 0.0


class Calibration:
    """The ranges of some tensors of a network, by channel where they have any. `see` follows its layers."""

    def __init__(self, network: Network, tensors: Collection[str]) -> None:
        self._network = network
        self._readers: dict[str, list[Layer]] = {name: [] for name in tensors}
        self._writers: dict[str, list[Layer]] = {name: [] for name in tensors}
        for layer in network.layers:
            for users, views in ((self._readers, layer.reads), (self._writers, layer.writes)):
                for name in {view.tensor for view in views} & users.keys():
                    users[name].append(layer)
        self._channels = {name: self._channels_of(name) for name in tensors}
        self._runs: Counter[str] = Counter()
        self._ranges: dict[str, tuple[Values, Values]] = {}

    def see(self, layer: Layer, reader: values.Reader) -> None:
        for name in dict.fromkeys(view.tensor for view in (*layer.reads, *layer.writes)):
            if name in self._readers and layer is (self._writers[name] or self._readers[name][:1])[-1]:
                found = reader(self._network.whole(name)).reshape(self._channels[name] or (1, 1, -1))
                low, high = self._ranges.get(name, (0, 0))
                self._runs[name] += 1
                self._ranges[name] = (
                    np.minimum(low, found.min((0, 2), initial=0)),
                    np.maximum(high, found.max((0, 2), initial=0)),
                )
                if not np.isfinite(self._ranges[name]).all():
                    raise UserError(
                        f"{layer.name} meets values that are not finite, so it has no scale. Check the input."
                    )

    def encoding(self, name: str, by_host: bool) -> Encoding:
        """`by_host` says that the host writes all of the tensor at once."""
        low, high = self._ranges.get(name, (np.zeros(1), np.zeros(1)))
        if origin := self._origin(name):
            return replace(_for_range(low.min() - origin, high.max() - origin), origin=origin)
        channels, peaks = self._channels[name], np.maximum(high, -low)
        has_rows = bool(channels and by_host and self._takes_rows(name, channels))
        if channels and not has_rows:
            # A fixed range clips what the samples missed, so from few values only plain outliers are believed.
            doubt = _ENOUGH / (channels.outer * channels.inner * max(1, self._runs[name]))
            peaks = np.maximum(peaks, min(min(doubt, 1) * peaks.max(), _OUTLIER * np.quantile(peaks, 0.9)))
        factors = self._factors(name, peaks)
        if has_rows:
            is_shares = self._writers[name][0].logits is not None and not self._writers[name][0].epilogue
            return Encoding(1.0, LOW if is_shares else 0, channels, factors, has_rows=True)
        if factors is None:
            return _for_range(low.min(), high.max())
        return replace(_for_range((low / factors).min(), (high / factors).max()), channels=channels, factors=factors)

    def _products(self, name: str) -> Iterator[tuple[Layer, Operand, Operand]]:
        """Each product that takes the tensor, with that operand and the other."""
        for layer in self._readers[name]:
            if layer.is_product and not layer.opaque:
                yield from ((layer, x, y) for x, y in (layer.inputs, layer.inputs[::-1]) if x.tensor == name)

    def _origin(self, name: str) -> float:
        """The zero point of a model's wide codes, which has to keep an exact code."""
        for layer, operand, _ in self._products(name):
            for factor in layer.body.arguments:
                match factor:
                    case Expr("sub", (operand.name, float(zero))):
                        return zero
        return 0.0

    def _channels_of(self, name: str) -> Channels | None:
        """Those of the product that writes the tensor, or else of the first that reads it."""
        ends = [(layer.output, "GK") for layer in self._writers[name] if layer.is_product and not layer.opaque]
        ends += [(operand, "GC") for _, operand, _ in self._products(name)]
        if not self._writers[name] or name in self._network.inputs:
            return None
        size = math.prod(self._network.tensors[name].shape)
        for operand, loops in ends:
            pairs = zip(operand.indices, operand.view.dims, strict=True)
            match merged(digit for index, dim in pairs if index.loops[:1] in [(x,) for x in loops] for digit in dim):
                case [Digit(count, inner)] if inner > 0 and size % (count * inner) == 0:
                    return Channels(size // (count * inner), count, inner)
        return None

    def _factors(self, name: str, peaks: Values) -> Values | None:
        """Half of each channel's excess goes to the weights. A sum of products of two variables cannot take any
        back, so its channels share a factor."""
        channels = self._channels[name]
        if (
            not channels
            or not peaks.any()
            or not all(self._fits(x, name, channels, False) for x in self._readers[name])
        ):
            return None
        views = [*self._network.output_views.values(), *(view for x in self._writers[name] for view in x.writes)]
        if not all(channels.along(view, "") for view in views if view.tensor == name):
            return None
        if any(layer.logits is not None for layer in self._writers[name]):
            return None
        peaks, shared = np.maximum(peaks / peaks.max(), _QUIET), []
        for layer, operand, other in self._products(name):
            if not is_real_constant(self._network, other):
                summed = tuple(at for at, index in enumerate(operand.indices) if index not in layer.output.indices)
                shared.append((values.places(channels.along(operand.view, "") or operand.view), summed))
                peaks[shared[-1][0]] = peaks[shared[-1][0]].max(summed, keepdims=True)
        if any(np.ptp(peaks[places], summed).any() for places, summed in shared):
            return None
        return np.asarray(np.exp2(np.round(2 * np.log2(peaks)) / 4), np.float32)

    def _takes_rows(self, name: str, channels: Channels) -> bool:
        [writer, *others] = self._writers[name]
        if others or channels.inner > 1 or name in self._network.outputs or len(writer.writes) > 1:
            return False
        is_whole = writer.writes[0].inverse(math.prod(channels)) is not None
        return is_whole and all(self._fits(layer, name, channels, True) for layer in self._readers[name])

    def _fits(self, layer: Layer, name: str, channels: Channels, rows: bool) -> bool:
        """Whether a reader can undo a scale for each channel, or each row."""
        if layer.opaque:
            return not rows and all(channels.along(view, "") for view in layer.reads if view.tensor == name)
        for operand in (x for x in layer.inputs if x.tensor == name):
            if (view := channels.along(operand.view, "", rows)) is None:
                return False
            moving = {x for x, dim in zip(operand.indices, view.dims, strict=True) if any(stride for _, stride in dim)}
            other = next((x for x in layer.inputs if x is not operand and layer.is_product and not rows), layer.output)
            if not any(moving <= set(each.indices) for each in (layer.output, other)):
                return False
        return True


def is_real_constant(network: Network, operand: Operand) -> bool:
    tensor = network.tensors[operand.tensor]
    return tensor.constant and not tensor.dtype


def _for_range(low: float, high: float) -> Encoding:
    """The range is widened to hold 0, which then has an exact code, as padding needs.

    The scale is rounded up to a few bits, so that it does not hang on the order in which BLAS summed.
    """
    low, high = min(float(low), 0), max(float(high), 0)
    fraction, exponent = math.frexp((high - low) / (HIGH - LOW))
    scale = float(np.float32(math.ldexp(math.ceil(fraction * 2**_SCALE_BITS), exponent - _SCALE_BITS))) or 1.0
    return Encoding(scale, min(LOW - round(low / scale), HIGH))
