import json
import re
from pathlib import Path

import pytest
from samples import CHIP, PRODUCT, ZIGZAG_CHIP, written

import tilewright

DOCS = Path(__file__).parents[2] / "docs"
NETWORK = """\
format: 1
name: tiny
layers:
  - name: "[red]first\\e[2J"
    op: Conv
    einsum: O[k, ox] += W[k, c, fx] * I[c, ox + fx]
    loops: {k: 8, c: 4, ox: 10, fx: 3}
    tensors: {I: image, W: filters, O: features}
  - name: second
    op: Gemm
    einsum: O[m, k] += I[c, m] * W[c, k]
    loops: {m: 10, k: 6, c: 8}
    tensors: {I: features, W: weights, O: scores}
not_modelled: [{name: last, op: Softmax}]
"""


@pytest.fixture
def job(tmp_path):
    return written(tmp_path, NETWORK, "tiny.yaml"), "--arch", written(tmp_path, CHIP, "chip.yaml")


def priced(result):
    keys = ("name", "macs", "energy_pj", "cycles", "mapping", "levels", "ports", "bits")
    return result["total"], [{key: layer[key] for key in keys} for layer in result["layers"]]


@pytest.mark.parametrize(
    "options", [(), ("--bits", "16", "--objective", "energy"), ("--even",), ("--resident",)], ids=str
)
def test_a_saved_result_replays_to_the_same_numbers(run, job, tmp_path, options):
    mapped = run("map", *job, *options, "--json")
    result = json.loads(mapped.out)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["chip.yaml", "tiny.yaml"]
    assert result["total"]["macs"] == 8 * 4 * 10 * 3 + 10 * 6 * 8
    assert result["not_modelled"] == [{"name": "last", "op": "Softmax"}]
    assert all(list(layer["mapping"]["spatial"]) == ["rows", "columns"] for layer in result["layers"])
    saved = written(tmp_path, mapped.out, "saved.json")
    assert priced(json.loads(run("evaluate", *job, "--mapping", saved, "--json").out)) == priced(result)


def test_the_table_has_a_row_a_layer_and_keeps_names_as_text(run, job):
    code, out, err = run("map", *job)
    assert code == 0
    assert re.search(r"\n1  \[red\]first\\x1b\[2J +960 +[\d.]+ nJ +\d+ +[\d.]+%  \w+", out)
    assert re.search(r"The fused plan is proven (optimal in|within 0\.[0-3]\d% of its best) EDP", out)
    assert "Each layer is proven optimal in EDP" in run("map", *job, "--layerwise").out
    assert err.endswith("Not modelled: Softmax × 1.\n")
    assert "second (Gemm): M 10, K 6, C 8" in run("map", *job, "--layer", "second").out
    by_number, by_name = (run("map", *job, "--layer", layer).out.split("\n\n", 2)[2] for layer in ("2", "second"))
    assert by_number == by_name


def test_several_accelerators_stand_side_by_side(run, job, tmp_path):
    theirs = written(tmp_path, ZIGZAG_CHIP)
    out = run("map", *job, "--arch", theirs).out
    assert out.splitlines()[0].split() == ["tiny", "chip", "theirs"]
    assert re.search(r"Main bottleneck +[a-z]+.*  [a-z]+", out)
    assert re.search(r"Memory accesses per MAC +[\d.]+ +[\d.]+\n", out)
    saved = written(tmp_path, run("map", *job, "--arch", theirs, "--json").out, "both.json")
    replayed = tilewright.evaluate(job[0], theirs, saved).to_dict()
    assert replayed["total"] == json.loads(saved.read_text())["results"][1]["total"]
    assert "compares chip, theirs" in run("evaluate", job[0], "--arch", "eyeriss", "--mapping", saved).err


def test_constraints_are_obeyed_and_named_in_the_verdict(run, job, tmp_path):
    rules = written(tmp_path, "layers: {Gemm: {spatial: {rows: [C 2], columns: []}, order: [M]}}")
    assert "optimal in EDP under the constraints" in run("map", *job, "--constraints", rules).out
    mapping = tilewright.map(job[0], job[2], constraints=rules).layer("second").mapping
    assert (mapping.spatial["rows"], mapping.unrolled("K"), mapping.temporal[0]) == ((("C", 2),), 1, ("M", 10))


def test_progress_runs_once_through_a_comparison(job):
    shares = []
    tilewright.map(job[0], [job[2], job[2]], threads=1, progress=lambda done, total: shares.append(done / total))
    assert shares == sorted(shares)
    assert shares[-1] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--objective", "speed"), "Choose from edp, energy, latency"),
        (("--search", "magic"), "Choose from exact, exhaustive"),
        (("--time-limit", "0"), "more than zero seconds"),
        (("--time-limit", "nan"), "more than zero seconds"),
        (("--layer", "secnd"), "Did you mean second?"),
        (("--constraints", "none.yaml"), "Cannot read none.yaml"),
    ],
)
def test_a_bad_option_is_refused(run, job, options, message):
    code, out, err = run("map", *job, *options)
    assert (code, out) == (2, "")
    assert message in err


def test_the_manuals_files_work_together(tmp_path):
    def example(page):
        return written(
            tmp_path, re.search(r"```yaml\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)[1], page + ".yaml"
        )

    result = tilewright.map(PRODUCT, example("hardware.md"), size="m=4,k=64,c=32")
    assert (result.hardware.units, result.macs, result.gap) == (256, 8192, 0)
    network = written(tmp_path, NETWORK)
    pinned = tilewright.map(network, result.hardware, constraints=example("constraints.md"))
    assert pinned.layer("second").mapping.spatial["rows"] == (("C", 8),)


def test_the_summary_says_what_limits_a_product_of_one_row(run):
    """Each weight byte is used once, and 65,536 units share 34 GB/s at 700 MHz."""
    out = run("map", PRODUCT, "--size", "m=1,c=512,k=512", "--arch", "tpu-v1").out
    assert "Where weight_dram is the limit, it feeds 1 MACs a byte and the array needs 1,349." in out
    assert "is the limit" not in run("map", PRODUCT, "--size", "m=8,c=8,k=8", "--arch", "cpu").out


def test_the_summary_adds_up_the_layers_with_macs_and_each_bottleneck(run, job, tmp_path):
    pooling = "  - {name: pool, einsum: 'O[m] max= scores[m, k]', loops: {m: 10, k: 6}}\nnot_modelled"
    job = written(tmp_path, NETWORK.replace("not_modelled", pooling), "pooled.yaml"), *job[1:]
    layers, out = json.loads(run("map", *job, "--json").out)["layers"], run("map", *job).out
    assert re.search(rf"Layers with MACs alone: [\d.]+ nJ and {layers[0]['cycles'] + layers[1]['cycles']:,} cyc", out)
    cause = layers[0]["bottleneck"]
    share = sum(x["cycles"] for x in layers if x["bottleneck"] == cause) / sum(x["cycles"] for x in layers)
    assert re.search(rf"Cycles by bottleneck: .*{cause} {share:.1%}", out)
