import pytest
from explore_cases import small_space

from tilewright.errors import UserError
from tilewright.formats.documents import dump_yaml
from tilewright.formats.presets import presets
from tilewright.formats.space import load_space
from tilewright.hardware import Unroll
from tilewright.hardware.space import Part


def test_a_copy_of_edge_saved_on_windows_is_edge(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_bytes(presets("spaces")["edge"].text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_space(path) == load_space("edge")


@pytest.mark.parametrize("arrays", ["4x3", "4 × 3", ["4X3"], [[4, 3]], ["4x3", "4x3"]])
def test_a_shape_can_be_written_in_several_ways(arrays):
    (array,) = load_space(small_space(arrays=arrays)).arrays
    assert [axis.size for axis in array] == [4, 3]


def test_arrays_that_are_the_same_hardware_count_once():
    assert len(load_space(small_space(arrays=["4x2", "2x4"], unrollings="free")).arrays) == 1
    assert len(load_space(small_space(arrays="4x4", unrollings=[["K", "C"], ["C", "k <= 8"]])).arrays) == 1
    assert len(load_space(small_space(arrays="4x2", unrollings=[["K", "C"], ["C", "K"]])).arrays) == 2


@pytest.mark.parametrize("share", ["0.5%", ".5 %", 0.005])
def test_so_can_a_share(share):
    assert load_space(small_space(rules={"least_share": share})).least_share == 0.005


def test_listed_sizes_are_upper_limits():
    (array,) = load_space(small_space(arrays="4x4", unrollings=[["K 16", ["C 2", "FX"]]])).arrays
    assert [axis.dataflow for axis in array] == [(Unroll("K"),), (Unroll("C", 2), Unroll("FX"))]


def test_a_pool_of_one_s_own_needs_no_node(tmp_path):
    memory = {"size": "1 KiB", "width": "32 bit", "read_energy": "2 pJ", "write_energy": "3 pJ", "area": "0.01 mm2"}
    path = tmp_path / "mine.yaml"
    space = small_space(node=None, mac={"energy": "1 pJ", "area": "1 um2"}, pool={"outside_pe": [memory, memory]})
    path.write_text(dump_yaml(space))
    assert load_space(path).outside_pe.parts == (Part(8192, 32, 2, 3, 0.01),)


def test_the_node_fills_in_only_the_costs_that_are_left_out():
    pool = {"outside_pe": {"size": "8 KiB", "width": "64 bit", "area": "1 mm2"}}
    assert load_space(small_space(pool=pool)).outside_pe.parts == (Part(65536, 64, 6.137, 7.878, 1, node_nm=45),)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"node": None}, "mac: its costs are missing"),
        ({"node": "3 nm"}, "estimated from 5 to 90 nm"),
        ({"arrays": [16, 16]}, "no unrolling has 1 entries, one for each axis of the array 16"),
        ({"arrays": "0x4"}, "at arrays: 0 is too small"),
        ({"unrollings": ["K", "C"]}, "Give a list"),
        ({"rules": {"size_ration": 2}}, r"Did you mean size_ratio\?"),
        ({"rules": {"levels_in_pe": [2, 1]}}, "Put the smaller number first"),
        ({"rules": {"least_share": 75}}, "at rules > least_share: found 75"),
        ({"rules": {"levels_in_pe": 3, "levels_outside_pe": 3}}, "allow 6 levels in all and the limit is 5"),
        ({"pool": {}}, "outside_pe: it is empty and the rules ask for 1 or more"),
        ({"pool": {"in_pe": {"size": "1 B", "width": "16 bit"}}}, "a word of 16 bit does not fit in 1 B"),
        ({"pool": {"in_pe": {"size": ["2 B", "4 B"], "width": "8 bit", "energy": "1 pJ"}}}, "one cost for 2 memories"),
        ({"dram": {"width": "64 bit"}}, "dram: its energy is missing"),
        ({"format": 3}, "Upgrade tilewright"),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises(UserError, match=message):
        load_space(small_space(**changes))
