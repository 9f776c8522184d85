"""The workload files of ZigZag, SCALE-Sim and Timeloop. The samples are our own."""

from dataclasses import replace

import pytest
from onnx_graphs import macs

from tilewright.errors import UserError
from tilewright.formats.workloads import load_network
from tilewright.precision import Precision
from tilewright.sparsity import Sparsity, pattern

ZIGZAG = """\
- id: 0
  name: stem
  operator_type: Conv
  equation: O[b][k][oy][ox]+=W[k][c][fy][fx]*I[b][c][iy][ix]
  dimension_relations: [ix=2*ox+1*fx, iy=oy + 2*fy]
  loop_dims: [B, K, C, OY, OX, FY, FX]
  loop_sizes: [1, 8, 3, 10, 6, 3, 3]
  pr_loop_dims: [IY, IX]
  padding: [[2, 2], [1, 0]]
  operand_precision: {W: 4, I: 8, O: 24, O_final: 8}
  operand_source: {I: 0, W: 0}
- id: 2
  operator_type: Add
  equation: O[b][g][oy][ox]=W[b][g][oy][ox]+I[b][g][oy][ox]
  loop_dims: [B, G, OY, OX]
  loop_sizes: [1, 8, 10, 6]
  operand_precision: {W: 8, I: 8, O: 16, O_final: 8}
  operand_source: {W: 0, I: 1}
- id: 1
  operator_type: MaxPool
  equation: O[b][g][oy][ox]+=W[fx][fy]*I[b][g][iy][ix]
  dimension_relations: [ix=1*ox+1*fx, iy=1*oy+1*fy]
  loop_dims: [B, G, OY, OX, FY, FX]
  loop_sizes: [1, 8, 10, 6, 2, 2]
  pr_loop_dims: [IY, IX]
  pr_loop_sizes: [10, 6]
  operand_precision: {W: 0, I: 8, O: 16, O_final: 8}
  operand_source: {I: 0, W: 1}
"""

CONVOLUTIONS = """\
Layer name, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, Num Filter, Strides,
first, 12, 9, 3, 1, 3, 8, 2,
second_DP, 6, 6, 3, 3, 8, 1, 1,
"""
PRODUCTS = "Layer,M,N,K,\nscores,1000,30,7,\nscores,2,3,4,\n"

TIMELOOP = """\
problem:
  version: 0.4
  shape:
    name: strided
    dimensions: [C, M, R, P]
    coefficients: [{name: Wstride, default: 1}, {name: Wdilation, default: 3}]
    data_spaces:
      - {name: Weights, projection: [[[C]], [[M]], [[R]]]}
      - {name: Inputs, projection: [[[C]], [[R, Wdilation], [P, Wstride]]]}
      - {name: Outputs, projection: [M, P], read_write: True}
  instance: {C: 4, M: 5, R: 2, P: 10, Wstride: 2}
"""


@pytest.fixture
def load(tmp_path):
    def load(text, name="workload.txt"):
        (tmp_path / name).write_bytes(text.encode())
        return load_network(tmp_path / name)

    return load


def elements(layer):
    return {name: layer.elements(name) for name in layer.operands}


def test_zigzag_layers_keep_their_sizes_widths_and_edges(load):
    network = load(ZIGZAG)
    conv, pool, add = network.layers
    assert [(x.name, x.macs) for x in network.layers] == [("stem", 8 * 3 * 60 * 9), ("Layer1", 0), ("Layer2", 0)]
    assert elements(conv) == {"W": 216, "I": 3 * 10 * 12, "O": 480}
    assert conv.bits == Precision(W=4, I=8, O=8, partial=24)
    assert (elements(pool), pool.reduce) == ({"I": 480, "O": 480}, "max")
    assert {x.tensor for x in add.inputs} == {conv.output.tensor, pool.output.tensor}
    assert (network.inputs, network.outputs) == (("stem/I",), (add.output.tensor,))


def test_scalesim_convolutions_round_up_and_split_by_channel(load):
    network = load(CONVOLUTIONS)
    first, second = network.layers
    assert first.sizes == {"B": 1, "G": 1, "K": 8, "C": 3, "OY": 6, "OX": 5, "FY": 3, "FX": 1}
    assert first.elements("I") == 3 * 12 * 5
    assert (second.sizes["G"], second.macs) == (8, 8 * 16 * 9)
    assert "rounded up" in network.notes[0]


def test_scalesim_products(load):
    first, second = load(PRODUCTS).layers
    assert (first.sizes, second.name) == ({"B": 1, "M": 1000, "K": 30, "C": 7}, "scores_2")


@pytest.mark.parametrize("clean", [CONVOLUTIONS, PRODUCTS])
@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(",\n", "\n").rstrip(),
        lambda text: text.replace("\n", ",,\n\n,,,,\n"),
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: "My network\n\n" + text.replace("\n", "# a remark\n"),
        lambda text: text.replace("1000", "1e3").replace(" 12,", '"12.0",'),
        lambda text: text.partition("\n")[2],
        lambda text: '"' + text.replace(",", '","').replace("\n", '"\n"')[:-1],
        lambda text: text + "Total,1002,33,11\n#old,1,2,3,4,5,6,7\n",
        lambda text: "heading, in, other, words\n" + text.partition("\n")[2],
    ],
)
def test_tables_as_people_save_them(load, clean, saved):
    assert load(saved(clean)).layers == load(clean).layers


def test_columns_go_by_their_headings(load):
    network = load("Layer,K,M,N,Sparsity\nscores,7,1000,30,2:4\n")
    assert network.layers[0] == replace(load(PRODUCTS).layers[0], sparsity=Sparsity(W=pattern(2, 4)))
    assert len(network.notes) == 1


@pytest.mark.parametrize("text", [TIMELOOP, TIMELOOP.replace("data_spaces", "data-spaces").replace("d_w", "d-w")])
def test_timeloop_shapes_written_out(load, text):
    (layer,) = load(text).layers
    assert (layer.macs, elements(layer)) == (400, {"W": 40, "I": 4 * 20, "O": 50})


@pytest.mark.parametrize(
    "text",
    [
        "problem: {shape: cnn-layer, R: 3, S: 1, P: 5, Q: 4, C: 2, K: 6, N: 1, Wstride: 2}",
        "mapper: {timeout: 5}\nproblem:\n  instance: {R: 3, S: 1, P: 5, Q: 4, C: 2, K: 6, N: 1, Wstride: 2}",
        "{{include_text('../problem_base.yaml')}}\nproblem:\n  <<<: *problem_base\n"
        "  instance: {R: 3, P: 5, Q: 4, C: 2, M: 6, WStride: 2}",
    ],
)
def test_timeloop_shapes_by_name(load, text):
    network = load(text)
    assert (macs(network), elements(network.layers[0])) == (720, {"W": 36, "I": 2 * 4 * 11, "O": 120})


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        (
            ZIGZAG,
            "loop_sizes: [1, 8, 3",
            "loop_size: [1, 8, 3",
            "at stem: the key loop_size is unknown. Did you mean loop_sizes",
        ),
        (ZIGZAG, "[1, 8, 3,", "[1, 0, 3,", "stem > loop_sizes > entry 2: 0 is too small"),
        (ZIGZAG, "[1, 8, 3,", "[1, 8,", "Layer stem: loop_dims names 7 dimensions and loop_sizes has 6"),
        (ZIGZAG, "ix=2*ox+1*fx, ", "", "Layer stem: IX is in pr_loop_dims and has no relation"),
        (ZIGZAG, "2*ox+", "2*oz+", "does not relate"),
        (ZIGZAG, "{I: 0, W: 0}", "{I: 2, W: 0}", "cycle: stem → .*Layer2 → stem"),
        (ZIGZAG, "{I: 0, W: 0}", "{I: 7, W: 0}", "the id 7, which no layer has"),
        (ZIGZAG, "id: 2", "id: 0", "two layers have the id 0"),
        (CONVOLUTIONS, " 1, 1,\n", " 1", "line 3: stride is missing"),
        (CONVOLUTIONS, "12,", "-12,", "line 2: IFMAP height: -12 is too small"),
        (CONVOLUTIONS, "12,", "#VALUE!,", 'line 2: IFMAP height: "#VALUE!" is not a whole number'),
        (CONVOLUTIONS, "12,", "2,", "line 2: a filter of 3 does not fit an IFMAP of 2"),
        (PRODUCTS, "1000", "1,000", "line 2: 7 stands in a column without a heading"),
        (PRODUCTS, "1000", "1.000", "line 2: M: the point in 1.000 may mark thousands"),
        (PRODUCTS, PRODUCTS.partition("\n")[2], "", "has no row of sizes"),
        (PRODUCTS, "30", "thirty", 'line 2: N: "thirty" is not a whole number'),
        (PRODUCTS, "M,N,K,\nscores,1000,", "K,N,\nscores,", "line 1: the heading lacks M"),
        (TIMELOOP, "Wstride: 2", "Wstide: 2", "the key Wstide is unknown. Did you mean WSTRIDE"),
        (TIMELOOP, "R: 2, ", "R: 2, r: 3, ", "R is given twice"),
        (ZIGZAG, "iy=oy + 2*fy", "iy=oy + 2*fy, iy=oy", "dimension_relations defines iy twice"),
        (TIMELOOP, "R: 2, ", "", "R has no size"),
        (TIMELOOP, ", read_write: True", "", "3 data spaces to read and 0 to write"),
        (TIMELOOP, "[P, Wstride]", "[Q, Wstride]", "is no term"),
    ],
)
def test_mistakes_name_the_file_and_the_place(load, text, old, new, message):
    assert old in text
    with pytest.raises(UserError, match=rf"workload\.txt.*{message}"):
        load(text.replace(old, new))
