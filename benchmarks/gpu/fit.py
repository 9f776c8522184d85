"""Fit a GPU's timing constants to measurements, and score the model on shapes that the fit has not seen.

python benchmarks/gpu/fit.py [--gpu h100] [MEASUREMENTS.csv ...]

It prints the `timing` block of the GPU's file. It needs SciPy and no GPU.
"""

import argparse
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from shapes import FOLDER, Shape, measurements

from tilewright.gpu.catalog import load_gpu, timing_key, timing_text
from tilewright.gpu.device import Gpu, Timing
from tilewright.gpu.model import Work, predict, work_of
from tilewright.gpu.plan import Array, Planner

FOLDS = 5
SHAPE_ERROR_IGNORED = 0.5  # an error that all of a shape's configurations share changes no ranking
CLOSE_CALL = 0.02  # predictions within this share of each other are about as likely to be picked
PULL = 0.02  # towards the start, which keeps the constants that the measurements say little about
# Round figures, so that no fit starts from one that has seen all the shapes.
START = Timing(
    launch_us=1,
    descriptor_us=0.5,
    block_us=1,
    latency_us=0.5,
    barrier_us=0.05,
    second_kernel_us=1,
    shared_bytes_per_us=250e3,
    sm_bytes_per_us=200e3,
    pointer_bytes_per_us=500e3,
    gather_bytes_per_us=50e3,
    l2_bytes_per_us=8e6,
    l2_sharers=2.5,
    dram_bytes_per_us=3e6,
    store_bytes_per_us=100e3,
    pointer_store_bytes_per_us=30e3,
    epilogue_bytes_per_us=50e3,
)


class Case(NamedTuple):
    source: str
    shape: Shape
    work: Work
    measured_us: Array
    best_us: float  # also of configurations that we would not emit


def cases_of(path: Path, gpu: Gpu) -> list[Case]:
    cases = []
    for shape, times in measurements(path).items():
        planner = Planner(shape.product(), gpu, "triton")
        plans = planner.plans(planner.choices(list(times)))
        places = np.flatnonzero(plans.occupancy)
        measured = np.array([times[config] for config in plans.choices.configs(places)])
        work = work_of(planner.product, gpu, plans).at(places)
        cases.append(Case(path.name, shape, work, measured, min(times.values())))
    return cases


def fit(cases: Sequence[Case], gpu: Gpu) -> Timing:
    """Least squares on the errors in log time, mostly of the fast configurations, and on the time that picks lose."""
    work = Work(*map(np.concatenate, zip(*(case.work for case in cases), strict=True)))
    measured = np.concatenate([case.measured_us for case in cases])
    owner = np.concatenate([np.full(len(case.measured_us), number) for number, case in enumerate(cases)])
    best = np.array([case.best_us for case in cases])[owner]
    weights = (best / measured) ** 4
    weights /= np.bincount(owner, weights)[owner]
    start = np.log(START)

    def residuals(logarithms: Array) -> Array:
        predicted = predict(work, gpu.sms, Timing(*np.exp(logarithms))).total_us
        errors = np.log(predicted / measured)
        errors -= SHAPE_ERROR_IGNORED * np.bincount(owner, weights * errors)[owner]
        odds = (best / predicted) ** (1 / CLOSE_CALL)
        lost = np.bincount(owner, odds * np.log(measured / best)) / np.bincount(owner, odds)
        return np.concatenate([np.sqrt(weights) * errors, np.sqrt(lost + 1e-3), PULL * (logarithms - start)])

    return Timing(*np.exp(least_squares(residuals, start, ftol=1e-3, max_nfev=40).x).tolist())


def scores(case: Case, gpu: Gpu, timing: Timing) -> tuple[float, float, float]:
    """The share of the best speed that the first pick and the first five reach, and the first pick's error in time."""
    predicted = predict(case.work, gpu.sms, timing).total_us
    order = np.argsort(predicted, kind="stable")
    picked = case.measured_us[order]
    return case.best_us / picked[0], case.best_us / picked[:5].min(), abs(predicted[order[0]] / picked[0] - 1)


def held_out(cases: Sequence[Case], gpu: Gpu) -> list[tuple[float, float, float]]:
    """Each case's scores under a fit that has seen its sizes in no file and with no epilogue."""
    sizes = sorted({case.shape.sizes for case in cases})
    folds = [sizes.index(case.shape.sizes) % FOLDS for case in cases]
    fits = [fit([x for x, fold in zip(cases, folds, strict=True) if fold != out], gpu) for out in range(FOLDS)]
    return [scores(case, gpu, fits[fold]) for case, fold in zip(cases, folds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=[FOLDER / "tiles.csv", FOLDER / "kernels.csv"])
    parser.add_argument("--gpu", default="h100")
    options = parser.parse_args()
    gpu = load_gpu(options.gpu)
    cases = [case for path in options.files for case in cases_of(path, gpu)]
    print("timing:")
    for field, value in fit(cases, gpu)._asdict().items():
        print(f"  {timing_key(field)}: {timing_text(field, value)}")
    scored = list(zip(cases, held_out(cases, gpu), strict=True))
    for path in options.files:
        first, five, errors = zip(*(score for case, score in scored if case.source == path.name), strict=True)
        print(
            f"# {path.name}, {len(first)} shapes left out in turn: first pick {statistics.geometric_mean(first):.3f} "
            f"(worst {min(first):.2f}), first five {statistics.geometric_mean(five):.3f}, "
            f"median error in time {statistics.median(errors):.0%}"
        )


if __name__ == "__main__":
    main()
