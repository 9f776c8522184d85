"""`map` on several chips, as users see it."""

import json
import re

import pytest
from language_models import LLAMA_70B, MIXTRAL

import tilewright
from tilewright import DoesNotFit, UserError

TWO_BLOCKS = LLAMA_70B | {"num_hidden_layers": 2}
SHARED = {"operands": ["W", "I", "O"], "serves": "all", "width": "4 KiB", "word": "1 B"}


def chip(size="80 GiB", **more):
    """Simple, so that it is searched at once."""
    return {
        "name": "plain",
        "clock": "1 GHz",
        "bits": 16,
        "startup": "100 ns",
        "leakage": "10 W",
        "schedule": "layerwise",
        "mac": {"energy": "1 pJ"},
        "array": [
            {"name": "rows", "size": 64, "dataflow": "reduction"},
            {"name": "columns", "size": 64, "dataflow": "filters"},
        ],
        "memories": [
            {"name": "sram", "size": "16 MiB", "energy": "1 nJ", **SHARED, "width": "16 KiB"},
            {"name": "hbm", "size": size, "energy": "100 nJ", "bandwidth": "1000 GB/s", **SHARED},
        ],
        "vector_units": [
            {
                "name": "vector",
                "lanes": 64,
                "memory": "sram",
                "operations": {x: {"energy": "1 pJ"} for x in ("arithmetic", "sigmoid", "special", "opaque")},
            }
        ],
        "links": [{"name": "wire", "chips": 16, "bandwidth": "50 GB/s", "latency": "1 us", "energy_per_bit": "5 pJ"}],
    } | more


def decode(config=TWO_BLOCKS, arch=None, **options):
    return tilewright.map(config, arch or chip(), **{"phase": "decode", "size": "sequence=64"} | options)


def test_tensor_parallelism_is_found_and_its_totals_are_those_of_all_chips():
    one, four = decode(), decode(chips=4)
    sums = [x for x in four.layers if x.layer.op == "all_reduce" and x.layer.name.startswith("layer")]
    assert [x.layer.name for x in sums[:2]] == ["layer0.output/all_reduce", "layer0.down/all_reduce"] and len(sums) == 4
    sent = 2 * 3 / 4 * 8192 * 2
    assert sums[0].cost.cycles == pytest.approx(100 + 2000 + sent / 50, rel=0.03)
    assert sums[0].cost.vector_energy_pj == pytest.approx(4 * sent * 8 * 5)
    assert str(four.spread) == "tensor over 4" and four.macs == one.macs
    assert four.offchip_bits == pytest.approx(one.offchip_bits, rel=0.002)
    assert 3.8 < one.seconds / four.seconds < 4
    assert four.power.watts == pytest.approx(four.energy_pj / 1e12 / four.seconds + 40)
    again = tilewright.evaluate(TWO_BLOCKS, chip(), json.loads(json.dumps(four.to_dict())))
    assert (again.cycles, again.energy_pj, again.macs) == (four.cycles, pytest.approx(four.energy_pj), four.macs)


def test_slow_links_give_data_parallelism_if_there_is_room_and_else_a_pipeline():
    slow = {"links": [{"name": "wire", "chips": 16, "bandwidth": "1 MB/s"}]}
    asked = {"chips": 2, "size": "batch=64,sequence=64"}
    assert str(decode(arch=chip(**slow), **asked).spread).endswith("data over 2")
    piped = decode(arch=chip("4 GiB", **slow), **asked)
    assert str(piped.spread) == "a pipeline of 2 stages" and piped.spread.demands[0].fits
    assert [x.layer.elements("I") for x in piped.layers if x.layer.op == "send"] == [64 * 8192]


def test_a_pinned_split_and_the_files_own_chips():
    result = decode(MIXTRAL | {"num_hidden_layers": 1}, split="expert=4", size="batch=32,sequence=64")
    assert {x.layer.sizes["B"] for x in result.layers if x.layer.op == "Experts"} == {2}
    assert decode(arch=chip(chips=2)).hardware.chips == 2 and decode(arch=chip(chips=2), chips=1).hardware.chips == 1


def test_one_chips_mappings_do_not_serve_several():
    one = decode().to_dict()
    with pytest.raises(UserError, match=r"Several chips .* pin a whole mapping"):
        decode(chips=2, constraints=one)


def test_a_result_of_several_chips_or_both_phases_is_named():
    two = decode(chips=2).to_dict()
    with pytest.raises(UserError, match="is for 2 chips, so only `evaluate` takes it"):
        decode(chips=2, constraints=two)
    both = {"format": 2, "results": [two | {"settings": two["settings"] | {"phase": "prefill"}}, two]}
    with pytest.raises(UserError, match="both the prefill and the decode"):
        tilewright.evaluate(TWO_BLOCKS, chip(), both)


def test_a_pinned_split_that_divides_nothing_has_a_note():
    notes = [x for x in decode(split="expert=2,tensor=2").network.notes if "divides no layer" in x]
    assert [x.split()[1] for x in notes] == ["expert=2"]


@pytest.mark.parametrize("chips", [1, 2])
def test_a_model_that_does_not_fit_is_told_the_chips_that_hold_it(chips):
    small = chip("1.5 GiB")  # the model has 7.1 GiB
    with pytest.raises(DoesNotFit, match=r"hbm holds 1.5 GiB.*weights.*It needs 8 chips: give --chips 8"):
        decode(arch=small, chips=chips)
    assert decode(arch=small, chips="auto").hardware.chips == 8


def test_the_answer_comes_first_and_covers_both_phases(run, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(TWO_BLOCKS))
    (tmp_path / "chip.yaml").write_text(json.dumps(chip()))
    asked = ("map", tmp_path, "--arch", "chip.yaml", "--chips", 2, "--size", "batch=2,sequence=8")
    top = "\n".join(run(*asked, "--html", "page.html", "--csv", "table.csv").out.splitlines()[:16])
    for words in (
        "first token",
        "each further token",
        "Tokens a second",
        "Energy a token",
        "Memory on each",
        "Limited",
    ):
        assert words in top
    assert re.search(r"Limited by .* hbm bandwidth", top) and (tmp_path / "page.html").exists()
    prefill, further = json.loads(run(*asked, "--json").out)["results"]
    assert prefill["language"]["tokens_per_second"] == pytest.approx(16 / prefill["total"]["seconds"])
    assert further["language"]["joules_per_token"] == pytest.approx(
        further["total"]["watts"] * further["total"]["seconds"] / 2
    )
    assert further["chips"]["bytes_on_each"]["hbm"]["caches"] == 2 * 2 * 2 * 8 * 1024 * 2 // 2


def test_group_scales_are_moved_and_applied():
    options = [{"bits": x, "arch": chip(number_format="float16")} for x in ("W=4,group=32", "16")]
    fine, wide = (decode(**x).layer("layer0.up").cost for x in options)
    assert [x.moved_bits for x in fine.levels if (x.operand, x.memory) == ("W", "hbm")] == [8192 * 28672 * 4.5]
    assert (fine.vector_energy_pj, wide.vector_energy_pj) == (8192 * 28672, 0)


def test_narrow_factors_are_multiplied_at_their_own_rate():
    fast = chip(mac={"energy": "1 pJ", "narrow": [{"bits": 8, "rate": 2, "energy": "0.4 pJ"}]})
    asked = {"workload": "O[m,k] += I[m,c] * W[c,k]", "arch": fast, "size": "m=16,k=64,c=256"}
    wide, mixed, narrow = (tilewright.map(**asked, bits=x) for x in ("16", "W=8", "8"))
    assert [x.layers[0].cost.compute_cycles for x in (wide, mixed, narrow)] == [64, 64, 32]
    assert narrow.layers[0].cost.mac_energy_pj == pytest.approx(0.4 * narrow.macs)
    assert tilewright.evaluate(asked["workload"], fast, narrow.to_dict(), execute=True).checks[0].agrees


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chips": 2, "arch": "tpu-v2"}, "tpu-v2 has no links"),
        ({"chips": 32}, "join at most 16 chips"),
        ({"chips": 0}, "--chips is 0"),
        ({"chips": 4, "split": "tensor=2"}, "--split takes 2 chips and --chips is 4"),
        ({"split": "tenser=2"}, "--split cannot be tenser"),
        ({"phase": "both"}, "--phase cannot be both"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(UserError, match=message):
        decode(**options)
