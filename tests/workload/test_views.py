"""Views against NumPy's own reshapes, transposes, slices and broadcasts."""

import math
import random
from collections import Counter

import numpy as np

from tilewright.workload.view import View, address


def places(view):
    along = (np.array([address(dim, n) for n in range(size)]) for dim, size in zip(view.dims, view.shape, strict=True))
    return view.offset + sum(np.ix_(*along))


def factors(rng, size):
    divisor = rng.choice([n for n in range(1, size + 1) if size % n == 0])
    return [size] if rng.random() < 0.3 else [divisor, *factors(rng, size // divisor)]


def transformed(rng, view, array):
    kind, axis = rng.choice(["reshape", "transpose", "slice", "broadcast"]), rng.randrange(array.ndim)
    if kind == "reshape":
        shape = factors(rng, array.size)[:4]
        shape[-1] *= array.size // math.prod(shape)
        return kind, view.reshaped(shape), array.reshape(shape)
    if kind == "transpose":
        axes = rng.sample(range(array.ndim), array.ndim)
        return kind, view.transposed(axes), array.transpose(axes)
    if kind == "broadcast":
        return kind, view.broadcast((2, *array.shape)), np.broadcast_to(array, (2, *array.shape))
    start = rng.randrange(array.shape[axis])
    chosen = range(start, rng.randint(start + 1, array.shape[axis]), rng.choice([1, 1, 2]))
    chosen = chosen[::-1] if rng.random() < 0.1 else chosen
    return kind, view.sliced(axis, chosen), array.take(chosen, axis)


def test_a_view_has_numpys_elements():
    rng, covered = random.Random(0), Counter()
    for _ in range(600):
        view, array = View.whole("x", (4, 6, 2)), np.arange(48).reshape(4, 6, 2)
        for _ in range(5):
            nested = any(len(dim) > 1 for dim in view.dims)
            kind, view, array = transformed(rng, view, array)
            covered[kind, nested, view is not None] += 1
            if view is None:
                break
            np.testing.assert_array_equal(places(view), array)
            assert view.elements == len(np.unique(array))
    assert all(covered[kind, True, True] > 10 for kind in ("reshape", "transpose", "slice", "broadcast"))
    assert covered["reshape", False, False] and covered["slice", True, False]


def random_view(rng, name, shape):
    view, array = View.whole(name, shape), np.arange(math.prod(shape)).reshape(shape)
    for _ in range(rng.randint(1, 3)):
        _, changed, elements = transformed(rng, view, array)
        view, array = (changed, elements) if changed else (view, array)
    return view


def test_a_view_within_another_and_its_inverse_have_numpys_elements():
    rng, covered = random.Random(1), Counter()
    for _ in range(800):
        place = random_view(rng, "stored", (4, 6, 2))
        view = random_view(rng, "seen", place.shape)
        joined, back = view.within(place), place.inverse(48)
        if joined:
            np.testing.assert_array_equal(places(joined), places(place).reshape(-1)[places(view)])
        if back:
            np.testing.assert_array_equal(places(place).reshape(-1)[places(back)], np.arange(48))
        covered["within", len(place.digits) > 1, bool(view.offset), bool(joined)] += 1
        covered["inverse", len(place.digits) > 1, bool(back)] += 1
    assert covered["within", True, True, True] > 20 and covered["within", True, True, False]
    assert covered["inverse", True, True] > 20 and covered["inverse", True, False]
