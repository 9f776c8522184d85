import json
from dataclasses import FrozenInstanceError, replace

import pytest
from generators import random_case
from samples import CHIP, PRODUCT, PRODUCT_MAPPING, written

import tilewright
from tilewright import cost
from tilewright.commands import check

SIZE = ("--size", "m=6,k=16,c=12")


@pytest.fixture
def evaluate(run, tmp_path):
    chip = written(tmp_path, CHIP)

    def command(*options, workload=PRODUCT, saved=None):
        saved = saved or {"format": 1, "layers": [{"name": "product", "mapping": PRODUCT_MAPPING}]}
        return run(
            "evaluate", workload, "--arch", chip, "--mapping", written(tmp_path, json.dumps(saved), "r.json"), *options
        )

    return command


def test_the_json_has_the_counts_worked_out_by_hand(evaluate):
    result = json.loads(evaluate(*SIZE, "--json").out)
    (layer,) = result["layers"]
    assert (result["format"], result["not_modelled"], layer["gap"]) == (2, [], None)
    assert result["total"]["macs"] == layer["macs"] == 6 * 16 * 12
    assert layer["elements"] == {"W": 12 * 16, "I": 6 * 12, "O": 6 * 16}
    assert layer["mapping"] == PRODUCT_MAPPING
    assert result["total"]["accesses"]["dram"] == 12 * 16 + 6 * 12 + 6 * 16
    assert result["total"]["seconds"] == layer["cycles"] / 500e6
    assert layer["energy_pj"] == pytest.approx(1152 * 0.25 + sum(level["energy_pj"] for level in layer["levels"]))
    assert layer["cycles"] == 1152 // 32 + layer["spatial_stall_cycles"] + layer["temporal_stall_cycles"]


def test_a_result_remembers_its_sizes_and_bits(evaluate):
    first = json.loads(evaluate(*SIZE, "--bits", "W=4,partial=32", "--json").out)
    assert first["layers"][0]["bits"] == {"W": 4, "I": 8, "O": 8, "partial": 32}
    assert json.loads(evaluate("--json", saved=first).out) == first
    wider = json.loads(evaluate("--bits", "W=16", "--json", saved=first).out)
    assert wider["layers"][0]["bits"] == {"W": 16, "I": 8, "O": 8, "partial": 32}


def test_a_result_for_other_layers_is_refused(evaluate):
    saved = json.loads(evaluate(*SIZE, "--json").out)
    assert (
        "r.json: layer einsum: M was 6 when it was mapped and is 5 here" in evaluate("--size", "m=5", saved=saved).err
    )
    assert (
        "when it was mapped and is O[m, k] += I[2*m, c]"
        in evaluate(workload=PRODUCT.replace("I[m", "I[2*m"), saved=saved).err
    )
    assert "resnet18 has no layer product" in evaluate(workload="resnet18").err
    assert "no whole mapping for layer einsum" in evaluate(*SIZE, saved={"layers": []}).err
    assert "has format 3" in evaluate(saved=saved | {"format": 3}).err


def test_a_mapping_that_drops_work_or_overflows_is_refused(evaluate):
    dropped = evaluate("--size", "m=7,k=16,c=12")
    assert (dropped.code, dropped.out) == (2, "")
    assert "covers 6 of the 7 steps of M" in dropped.err
    assert "registers holds 16 B" in evaluate(*SIZE, saved=_with(buffers={"W": {"registers": 17}})).err


def _with(**changes):
    return {"layers": [{"name": "product", "mapping": PRODUCT_MAPPING | changes}]}


def test_one_layer_is_shown_in_full(evaluate):
    out = evaluate(*SIZE).out
    assert "W 8, I 8, O 8, sums 16 bit" in out
    assert "parallel for k in range(8):  # columns" in out
    assert ["W", "in", "dram", "31.2", "nJ"] in [line.split()[:5] for line in out.splitlines()]  # 24 words of 1.3 nJ


def test_loop_information_is_in_the_json_and_shown_for_a_chosen_layer(evaluate):
    levels = json.loads(evaluate(*SIZE, "--json").out)["layers"][0]["loop_info"]["W"]["levels"]
    assert [(level["memory"], level["data_per_unit"]) for level in levels] == [
        (None, 1),
        ("registers", 1),
        ("dram", 192),
    ]
    assert "Turnaround cycles" in evaluate(*SIZE, "--layer", "1").out


def test_executing_exits_with_1_only_on_a_difference(evaluate, monkeypatch):
    agreed = evaluate(*SIZE, "--execute")
    assert (agreed.code, agreed.err) == (0, "")
    assert "equal NumPy's" in agreed.out

    def miscount(*case):
        right = cost.evaluate(*case)
        first, *rest = right.levels
        return replace(right, levels=(first._replace(accesses=first.accesses._replace(read_down=1)), *rest))

    monkeypatch.setattr(check, "evaluate", miscount)
    differed = evaluate(*SIZE, "--execute", "--json")
    assert differed.code == 1
    assert json.loads(differed.out)["execution"]["agrees"] is False
    assert "W in registers, read down: the model has 1 and the executor 192" in differed.err


def test_python_takes_values_and_returns_a_frozen_result(tmp_path):
    first = tilewright.evaluate(PRODUCT, written(tmp_path, CHIP), _with(), size={"m": 6, "k": 16, "c": 12})
    again = tilewright.evaluate(first.network, first.hardware, first.layer(1).mapping)
    assert again.layers == first.layers == tilewright.evaluate(PRODUCT, first.hardware, first).layers
    assert tilewright.evaluate(first.network, first.hardware, first).layers == first.layers
    with pytest.raises(FrozenInstanceError):
        first.layers = ()


def test_any_mapping_replays_also_from_json_with_sorted_keys():
    for seed in range(60):
        layer, hardware, mapping = random_case(seed)
        saved = json.loads(json.dumps(tilewright.evaluate(layer, hardware, mapping).to_dict(), sort_keys=True))
        replayed = tilewright.evaluate(layer, saved["arch"], saved)
        assert replayed.layer(1).cost == cost.evaluate(layer, hardware, mapping)
