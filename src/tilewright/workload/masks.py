"""Constant masks that are causal or sliding, recognised by their values, so that they need no memory."""

import math
from collections.abc import Mapping

import numpy as np

from tilewright.errors import UserError
from tilewright.workload.body import POSITIONS, Argument, Expr, logits_of, softmax
from tilewright.workload.layer import Mask
from tilewright.workload.network import Tensor
from tilewright.workload.steps import Form, Step
from tilewright.workload.values import Values, read
from tilewright.workload.view import Digit, Dimension, View, merged

MAX_ELEMENTS = 2**24
_HUGE = 1e4  # the least that models subtract to mask a score


class Bands:
    """Rewrites one softmax after another. Blocks share their mask, which is looked at once."""

    def __init__(self, tensors: Mapping[str, Tensor], notes: list[str]) -> None:
        self._tensors, self._notes = tensors, notes
        self._known: dict[tuple[View, str], Mask | None] = {}

    def banded(self, step: Step) -> Step:
        logits = logits_of(step.value) if step.form is Form.ROWS else None
        return step._replace(value=softmax(self._rewritten(logits))) if isinstance(logits, Expr) else step

    def _rewritten(self, value: Argument) -> Argument:
        if not isinstance(value, Expr):
            return value
        value = Expr(value.function, tuple(map(self._rewritten, value.arguments)))
        match value:
            case Expr("where", (View() as view, x, float(fill))) if fill <= -_HUGE:
                mask = self._mask(view, "keeps")
            case Expr("where", (View() as view, float(fill), x)) if fill <= -_HUGE:
                mask = self._mask(view, "drops")
            case Expr("add", (x, View() as view)) if self._tensors[view.tensor].constant:
                mask = self._mask(view, "adds")
            case Expr("add", (View() as view, x)):
                mask = self._mask(view, "adds")
            case _:
                return value
        if mask is None:
            return value
        return x if mask.low == -math.inf else Expr("band", (x, *mask))

    def _mask(self, view: View, meaning: str) -> Mask | None:
        if (view, meaning) not in self._known:
            kept = self._kept(view, meaning)
            self._known[view, meaning] = None if kept is None else _band(kept, view.dims[0])
        return self._known[view, meaning]

    def _kept(self, view: View, meaning: str) -> Values | None:
        """Which keys each of the distinct rows keeps."""
        tensor = self._tensors[view.tensor]
        if not tensor.constant or not tensor.values:
            return None
        if max(math.prod(tensor.shape), view.elements) > MAX_ELEMENTS:
            self._notes.append(f"A mask of more than {MAX_ELEMENTS:,} elements is priced as stored, and skips no work.")
            return None
        distinct = view._replace(dims=(tuple(digit for digit in view.dims[0] if digit.stride), view.dims[1]))
        try:
            values = read(distinct, np.ravel(tensor.values()))
        except UserError:  # the model came without its weights
            return None
        if meaning == "adds":
            return values == 0 if np.all((values == 0) | (values <= -_HUGE)) else None
        return np.asarray((values != 0) == (meaning == "keeps"))


def _band(kept: Values, rows: Dimension) -> Mask | None:
    """A mask that keeps everything has no lower bound."""
    if kept.all():
        return Mask(View(POSITIONS, ()), -math.inf, math.inf)
    keys = kept.shape[1]
    firsts, lasts = kept.argmax(1), keys - 1 - kept[:, ::-1].argmax(1)
    restarts = np.flatnonzero(np.diff(firsts + lasts) < 0)  # where the next sample or head begins
    queries, ahead = int(restarts[0]) + 1 if len(restarts) else len(kept), int(lasts[0])
    reach = float(queries - 1 + ahead - firsts[queries - 1]) if firsts[queries - 1] else math.inf
    band = np.tri(queries, keys, ahead, bool) & ~np.tri(
        queries, keys, int(ahead - min(reach, keys + queries) - 1), bool
    )
    if len(kept) % queries or not (kept.reshape(-1, queries, keys) == band).all():
        return None
    digits: list[Digit] = []
    weight = 1
    for size, stride in reversed(rows):
        part = min(size, queries // weight) if stride else 1
        if size % part or queries % (weight * part):
            return None
        digits = [Digit(size // part, 0), Digit(part, weight), *digits]
        weight *= part
    return Mask(View(POSITIONS, (merged(digits), merged([Digit(keys, -1)])), ahead), 0.0, reach)
