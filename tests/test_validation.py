"""The published cases of docs/validation.md."""

import importlib
import sys
from pathlib import Path

import pytest

from tilewright.commands.check import check
from tilewright.cost import evaluate

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
published, published_sparse, validation = map(importlib.import_module, ("published", "published_sparse", "validation"))


def test_zigzags_worked_example():
    assert published.zigzag_example_figures(published.zigzag_example()) == {"inputs under the buffer": 300, "roof": 184}


def test_zigzags_access_table():
    case = published.zigzag_table()
    assert published.as_zigzag_v1_counts(case, evaluate(*case).levels) == published.ZIGZAG_TABLE


@pytest.mark.parametrize("name", published.TIMELOOP)
def test_timeloops_cases(name):
    result = check(*(case := published.timeloop(name)))
    for account in (result.cost, result.execution):
        assert published.as_timeloop_counts(case, account.levels) == published.TIMELOOP[name]


def test_a_systolic_product_makes_96_hops_and_takes_10_cycles_before_the_drain():
    result = check(*published.systolic_product())
    assert result.cost.hops == result.execution.hops == {"W": 48, "I": 48, "O": 0}
    assert result.cost.compute_cycles + result.cost.spatial_stall_cycles == 10
    assert result.cost.cycles == result.execution.cycles


@pytest.mark.parametrize("row", published.EYERISS)
def test_eyeriss_has_its_active_pes(row):
    assert published.active_units(published.eyeriss(row)) == row.active_pes


def test_eyeriss_misses_its_time_by_over_a_tenth_only_where_the_page_says_why():
    times = [evaluate(*published.eyeriss(row)).cycles / 200e3 for row in published.EYERISS]
    errors = [time / row.processing_ms - 1 for time, row in zip(times, published.EYERISS, strict=True)]
    assert [layer for layer, error in enumerate(errors, 1) if abs(error) > 0.1] == [5]
    assert times[4] == pytest.approx(times[3] * 2 / 3, rel=1e-3)


def test_fixed_costs_bring_gemminis_worst_error_from_over_a_half_to_under_a_sixth():
    bare, fitted = (
        [abs(ours / rtl - 1) for ours, rtl in zip(published.gemmini_cycles(x), published.GEMMINI.values(), strict=True)]
        for x in (False, True)
    )
    assert max(bare) > 1 / 2 and max(fitted) < 1 / 6


def test_the_page_is_what_its_command_writes():
    page = validation.page()
    assert "differs" not in page
    assert validation.PAGE.read_text(encoding="utf-8") == page, "Run python benchmarks/validation.py"


@pytest.mark.parametrize("name", published_sparse.tutorial())
def test_sparseloops_cases(name):
    case, expected = published_sparse.tutorial()[name]
    ours = published_sparse.figures(evaluate(*case))
    assert {figure: ours[figure] for figure in expected} == pytest.approx(expected, abs=1)


def test_the_stated_errors_of_the_estimates_are_today_s():
    assert importlib.import_module("estimates").table() in (validation.PAGE.parent / "estimates.md").read_text()


def test_the_gpus_are_as_near_to_silicon_as_is_claimed():
    silicon = importlib.import_module("silicon")
    means = {group: sum(errors) / len(errors) for (_, group), errors in silicon.held_out(silicon.stored()).items()}
    assert means["cuBLAS"] < 0.10 and means["BERT-base"] < 0.15 and max(means["Llama 2 7B"], means["GPT-3"]) < 0.05
    stored = {(row["group"], row["case"]): float(row["predicted_us"]) for row in silicon.stored()}
    quick = ("768 × 768 × 768", "16 × 4096 × 4096", "8 × 128, plain attention", "A layer on 4")
    for case in (case for case in silicon.cases() if case.name in quick):
        expected = pytest.approx(stored.pop((case.group, case.name)), rel=0.02)
        assert case.predicted_us(case.chip) == expected, "Run python benchmarks/silicon.py"
    assert len(stored) == len(silicon.stored()) - len(quick)
