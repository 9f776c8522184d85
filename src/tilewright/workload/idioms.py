"""Operators that files write out in small steps, put together again: normalisations, softmax and rotations."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from tilewright.workload.body import POSITIONS, Argument, Expr, logits_of, softmax, steps_of, substituted, views_in
from tilewright.workload.formulas import formula
from tilewright.workload.fusion import Uses
from tilewright.workload.layer import Layer
from tilewright.workload.steps import Form, MisfitError, Step, fitted, framed
from tilewright.workload.view import Digit, View, merged, size_of

MAX_STEPS = 16


class _Found(NamedTuple):
    """A step that takes the place of the last of `members`."""

    step: Step
    members: set[int]


def gathered(uses: Uses) -> list[Step | Layer]:
    """The steps, with one on rows for each normalisation, softmax or rotation."""
    return _rewritten(uses, lambda step, place: _normalisation(step, place, uses) or _rotation(step, place, uses))


def with_masks(uses: Uses) -> list[Step | Layer]:
    """The steps, with the masks before each softmax and the guard after it inside it."""
    return _rewritten(uses, lambda step, place: _guarded(step, place, uses) or _masked(step, place, uses))


def rotation(x: View, cosines: View, sines: View) -> Expr:
    """On rows of two: `(a cos - b sin, b cos + a sin)`."""
    signs = View(POSITIONS, (merged([Digit(x.shape[0], 0)]), (Digit(2, 2),)), -1)
    return formula("x * cos + row_flip(x) * signs * sin", x=x, cos=cosines, sin=sines, signs=signs)


def _rewritten(uses: Uses, find: Callable[[Step, int], _Found | None]) -> list[Step | Layer]:
    kept: list[Step | Layer] = []
    taken: set[int] = set()
    for place, step in reversed(list(enumerate(uses.steps))):
        if place not in taken:
            with suppress(MisfitError):
                if isinstance(step, Step) and (found := find(step, place)):
                    step = found.step
                    taken |= found.members
            kept.append(step)
    return kept[::-1]


def _maker(view: Argument, uses: Uses, *forms: Form) -> tuple[int, Step] | None:
    if isinstance(view, View) and (place := uses.writer(view.tensor)) is not None:
        step = uses.steps[place]
        return (place, step) if isinstance(step, Step) and step.form in forms else None
    return None


def _varying(step: Step, uses: Uses) -> set[str]:
    return {view.tensor for view in step.reads if not uses.tensors[view.tensor].constant}


def _normalisation(step: Step, place: int, uses: Uses) -> _Found | None:
    """The steps back to the one tensor from which all their values come, if some reduce it along a row."""
    frontier, members, found = _varying(step, uses), {place: step}, None
    if step.form is not Form.POINTS or len(frontier) < 2:
        return None
    reduces = False
    while frontier and len(members) < MAX_STEPS:
        latest = max(frontier, key=lambda tensor: uses.writers.get(tensor, [-1])[-1])
        maker = _maker(View(latest, ()), uses, Form.POINTS, Form.REDUCTION)
        if not maker or not uses.is_private(latest, members.keys()):
            break
        members[maker[0]] = maker[1]
        reduces |= maker[1].form is Form.REDUCTION
        frontier = frontier - {latest} | _varying(maker[1], uses)
        if len(frontier) == 1 and reduces:
            found, reduces = dict(members), False
        elif len(frontier) == 1 and not found:
            break
    return _Found(_on_rows(step, {x.output.tensor: x for x in found.values()}), set(found)) if found else None


def _on_rows(step: Step, makers: dict[str, Step]) -> Step:
    statistic = next(_statistics(step.value, makers))
    digits: tuple[list[Digit], list[Digit]] = [], []
    weight = 1
    for size, stride in reversed(statistic.digits):
        digits[not stride].insert(0, Digit(size, weight))
        weight *= size
    frame = View(step.output.tensor, tuple(map(merged, digits)))

    def expanded(leaf: View | str) -> Argument:
        if not isinstance(leaf, View) or leaf.tensor not in makers:
            return leaf
        maker, (rows, row) = makers[leaf.tensor], leaf.dims
        if maker.form is Form.REDUCTION:
            length = maker.output.shape[1]
            if size_of(row) != length or any(stride for _, stride in row):
                raise MisfitError
            rows = tuple(Digit(size, stride * length) for size, stride in rows)
            leaf = View("", (rows, merged([Digit(length, 1)])), leaf.offset * length)
        return substituted(framed(maker.value, leaf), expanded)

    value = substituted(framed(step.value, frame), expanded)
    match value:
        case Expr("div", (Expr("exp", (x,)) as power, Expr("row_sum", (total,)))) if power == total:
            return Step(step.name, "Softmax", softmax(x) if logits_of(value) is None else value, frame, Form.ROWS)
    functions = [x.function for x in steps_of([value])]
    kind = {1: "RMS", 2: "Layer"}.get(functions.count("row_sum"), "") if {"sqrt", "pow"} & {*functions} else ""
    return Step(step.name, f"{kind}Normalization", value, frame, Form.ROWS)


def _statistics(value: Expr, makers: dict[str, Step]) -> Iterator[View]:
    """The results of reductions, as the points of `value` see them."""
    for view in views_in([value]):
        if maker := makers.get(view.tensor):
            yield from [view] if maker.form is Form.REDUCTION else _statistics(framed(maker.value, view), makers)


def _rotation(step: Step, place: int, uses: Uses) -> _Found | None:
    """`x * cos + concatenate(-second half of x, first half) * sin`"""
    terms = [_maker(x, uses, Form.POINTS) for x in step.value.arguments]
    if step.form is not Form.POINTS or step.value.function != "add" or not terms[0] or not terms[1]:
        return None
    pairs = zip(step.value.arguments, (terms[0][1], terms[1][1]), strict=True)
    match [framed(term.value, view) for view, term in pairs if isinstance(view, View)]:
        case [Expr("mul", (View() as x, View() as cosines)), Expr("mul", (View() as turned, View() as sines))]:
            halves = [uses.steps[writer] for writer in uses.writers.get(turned.tensor, ())]
        case _:
            return None
    match halves:
        case [
            Step(value=Expr("copy", (View() as negated,))) as low,
            Step(value=Expr("copy", (View() as first,))) as high,
        ]:
            negation = _maker(negated, uses, Form.POINTS)
        case _:
            return None
    if not negation or negation[1].value.function != "neg" or low.output.dims != high.output.dims:
        return None
    members = {place, terms[0][0], terms[1][0], negation[0], *uses.writers[turned.tensor]}
    if not all(uses.is_private(uses.steps[x].writes[0].tensor, members) for x in members - {place}):
        return None
    pair = View("", (low.output.digits, (Digit(2, high.output.offset - low.output.offset),)), low.output.offset)
    frame = fitted(pair.within(fitted(turned.inverse(uses.size(turned.tensor)))))._replace(tensor=step.output.tensor)
    x, cosines, sines = (fitted(frame.within(view)) for view in (x, cosines, sines))
    second = fitted(negated.within(negation[1].reads[0]))
    for half, view in enumerate((first, second)):
        if fitted(x.sliced(1, range(half, half + 1))).reshaped(view.shape) != view:
            return None
    return _Found(Step(step.name, "RotaryEmbedding", rotation(x, cosines, sines), frame, Form.ROWS), members)


def _guarded(step: Step, place: int, uses: Uses) -> _Found | None:
    """PyTorch zeroes the NaN of a row that is all masked. Our softmax gives zeros there by itself."""
    if step.form is not Form.POINTS or len(step.reads) != 1:
        return None
    [shares] = step.reads
    maker = _maker(shares, uses, Form.ROWS)
    if not maker or step.value != formula("where(1 - equal(x, x), 0, x)", x=shares) or maker[1].op != "Softmax":
        return None
    if not uses.is_private(shares.tensor, {place}):
        return None
    output = fitted(maker[1].output.within(fitted(shares.inverse(uses.size(shares.tensor)))))
    moved = maker[1]._replace(output=output._replace(tensor=step.output.tensor))
    inner = _masked(moved, maker[0], uses) or _Found(moved, {maker[0]})
    return _Found(inner.step, {place, *inner.members})


def _masked(step: Step, place: int, uses: Uses) -> _Found | None:
    """What comes before the first mask, such as a scale or a bias, is left for the product's epilogue."""
    if step.form is not Form.ROWS or not isinstance(scores := logits_of(step.value), View):
        return None
    logits, members, found = Expr("copy", (scores,)), {place}, None
    while len(members) < MAX_STEPS and (maker := _maker(scores, uses, Form.POINTS)):
        if not uses.is_private(scores.tensor, members) or scores.elements < math.prod(scores.shape):
            break
        value = framed(maker[1].value, scores)
        full = [x for x in views_in([value]) if x.elements == scores.elements and not uses.tensors[x.tensor].constant]
        if not (full := [x for x in full if not uses.tensors[x.tensor].dtype]):
            break
        logits = substituted(logits, lambda leaf, old=scores, new=value: new if leaf == old else leaf)  # type: ignore[misc]
        members.add(maker[0])
        scores = max(full, key=lambda view: uses.writers.get(view.tensor, [-1])[-1])
        others = [view for view in views_in([value]) if view != scores]
        if len(full) > 1 and value.function != "add":
            break
        if value.function == "where" or any(_is_mask(view, uses) for view in others):
            found = _Found(step._replace(value=softmax(logits.arguments[0])), set(members))
    return found


def _is_mask(view: View, uses: Uses) -> bool:
    return not uses.tensors[view.tensor].constant or any(stride for _, stride in view.dims[0])
