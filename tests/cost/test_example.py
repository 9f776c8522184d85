"""The worked example of docs/cost-model.md: the page's figures are the model's, and close to the executor's."""

import re
from pathlib import Path

import pytest
from samples import PRODUCT

from tilewright.commands.check import check
from tilewright.cost import Phases
from tilewright.formats.documents import parse_yaml
from tilewright.formats.hardware import load_hardware
from tilewright.mapping import Cut, Loop, Mapping
from tilewright.mapping.nest import loop_nest
from tilewright.workload import parse_einsum

PAGE = (Path(__file__).parents[2] / "docs/cost-model.md").read_text(encoding="utf-8")
LAYER = parse_einsum(PRODUCT, {"m": 32, "k": 4, "c": 8})


def example(buffers=2, top=(), dram=()):
    file = parse_yaml(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1], "the page") | dict(top)
    file["memories"][-1] |= dict(dram)
    cuts = {"W": Cut(3), "I": Cut(2, buffers), "O": Cut(2, 2)}
    temporal = (Loop("C", 8), Loop("M", 8), Loop("M", 4))
    mapping = Mapping({"lanes": (Loop("K", 4),)}, temporal, {x: {"buffer": cuts[x], "dram": Cut(3)} for x in cuts})
    return LAYER, load_hardware(file), mapping


def test_the_nest_the_counts_and_the_energy():
    result = check(*example())
    assert result.agrees
    assert "\n".join(loop_nest(*example())) in PAGE
    accesses = {level[:2]: sum(level.accesses) for level in result.cost.levels}
    for x in "WIO":
        assert re.search(rf"\| {x} \|.*\| {accesses[x, 'dram']} B \|.*\| {accesses[x, 'buffer']:,} \|", PAGE)
    for memory in ("buffer", "dram"):
        assert f"{sum(x.energy_pj for x in result.cost.levels if x.memory == memory):,.0f} pJ" in PAGE
    assert f"That makes {result.cost.energy_pj:,.0f} pJ" in PAGE


def test_the_picture():
    result = check(*example())
    assert result.cost.phases == Phases(0, 24, 256, 0, 0, 7)
    assert result.cost.cycles == result.execution.cycles == 287
    assert result.cost.prefetch == (8, 8)


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ({"buffers": 1}, "it takes {}."),
        ({"dram": {"bandwidth": "1 B/cycle"}}, "it takes {}."),
        ({"top": {"startup": "500 cycles"}}, "`500 cycles` | {} |"),
        ({"top": {"mac": {"energy": "1 pJ", "cycles": 2}}}, "`2` | {} |"),
        ({"dram": {"efficiency": "50%"}}, "`50%` for the DRAM | {} |"),
        ({"dram": {"latency": "10 cycles"}}, "`10 cycles` for the DRAM | {} |"),
    ],
)
def test_the_variations(change, text):
    result = check(*example(**change))
    assert text.format(result.cost.cycles) in PAGE
    assert abs(result.cycle_error) < 0.08
