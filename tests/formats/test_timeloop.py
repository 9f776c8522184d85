"""Timeloop's and Accelergy's files. The samples are our own, and the figures those of Timeloop's reference outputs."""

import json

import pytest
import yaml
from jinja2 import Template
from samples import CHIP, PRODUCT, written

import tilewright
from tilewright.errors import UserError, collected_notes
from tilewright.formats.design import load_design
from tilewright.formats.hardware import hardware_to_dict, load_hardware
from tilewright.formats.timeloop import templates
from tilewright.formats.timeloop.expressions import worked_out
from tilewright.formats.workloads import load_network
from tilewright.hardware import Schedule, Unroll
from tilewright.mapping import Ordered

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PROBLEM = """\
problem:
  shape:
    dimensions: [C, M, R, S, P, Q]
    coefficients: [{name: step, default: 1}]
    data_spaces:
      - {name: Weights, projection: [C, M, R, S]}
      - {name: Inputs, projection: [[[C]], [[R], [P, step]], [[S], [Q, step]]]}
      - {name: Outputs, projection: [M, P, Q], read_write: true}
  instance: {C: 3, M: 32, R: 3, S: 3, P: 112, Q: 112, step: 2}
"""
NODES = """\
variables: {BITS: 8, global_cycle_seconds: 2e-9}
architecture:
  version: 0.4
  nodes:
    - !Container {name: chip, attributes: {technology: "32nm", datawidth: BITS}}
    - !Component {name: DRAM, class: DRAM, attributes: {width: 64}}
    - !Component
      name: glb
      class: SRAM
      attributes: {depth: 2 ** 14, width: datawidth * 8, read_bandwidth: 16, write_bandwidth: 16}
      constraints: {dataspace: {bypass_only: [Weights]}}
    - !Container
      name: column
      spatial: {meshX: 14}
      constraints: {spatial: {factors: [C=1, P=1, R=1, S=1]}}
    - !Container
      name: PE
      spatial: {meshY: 12}
      constraints: {spatial: {factors: P=1 Q=1 R=1 M<=2}}
    - !Parallel
      nodes:
        - !Component
          {name: inputs, class: regfile, attributes: {depth: 12, width: 16}, constraints: {dataspace: {keep: [Inputs]}}}
        - !Component
          name: weights
          class: regfile
          attributes: {depth: 192, width: 16}
          constraints: {dataspace: {keep: [Weights]}}
        - !Component
          name: sums
          class: regfile
          attributes: {depth: 16, width: 16, datawidth: 16}
          constraints: {dataspace: {keep: [Outputs]}}
    - !Component {name: mac, class: intmac, attributes: {multiplier_width: 8, adder_width: 16}}
"""
TREE = """\
architecture:
  version: 0.3
  subtree:
    - name: chip
      attributes: {technology: 32nm, word-bits: 8, global_cycle_seconds: 2e-9}
      local:
        - {name: DRAM, class: DRAM, attributes: {block-size: 8}}
        - name: glb
          class: SRAM
          attributes: {sizeKB: 128, width: 64, read_bandwidth: 16, write_bandwidth: 16}
        - {name: "inter_PE_spatial[1..14]", class: dummy_storage, attributes: {meshX: 14}}
      subtree:
        - name: PE[0..167]
          attributes: {meshX: 14}
          local:
            - {name: inputs, class: regfile, attributes: {entries: 24, block-size: 2}}
            - {name: weights, class: regfile, attributes: {memory_depth: 192, memory_width: 16}}
            - {name: sums, class: regfile, attributes: {depth: 16, width: 16, word-bits: 16}}
            - {name: mac, class: intmac, attributes: {multiplier_width: 8, adder_width: 16}}
architecture_constraints:
  targets:
    - {target: glb, type: bypass, keep: [Inputs, Outputs], bypass: [Weights]}
    - {target: inputs, type: bypass, keep: [Inputs], bypass: [Weights, Outputs]}
    - {target: weights, type: bypass, keep: [Weights], bypass: [Inputs, Outputs]}
    - {target: sums, type: bypass, keep: [Outputs], bypass: [Inputs, Weights]}
"""
MAPPING = """\
mapping:
  - {target: DRAM, type: temporal, factors: M4 Q2 P8, permutation: MQP}
  - {target: glb, type: temporal, factors: Q=4 P=14, permutation: QP}
  - {target: glb, type: spatial, factors: Q=14}
  - {target: inter_PE_spatial, type: spatial, factors: [C=3, S=3], permutation: [S, C], split: 0}
  - {target: weights, type: temporal, factors: R=0}
  - {target: sums, type: temporal, factors: M=8}
"""
NEST = """\
DRAM [ Weights:864 (864) Inputs:151875 (151875) Outputs:401408 (401408) ]
-----
| for P in [0:8)
|   for Q in [0:2)
|     for M in [0:4)

glb [ Inputs:9831 (9831) Outputs:6272 (6272) ]
|       for P in [0:14)
|         for Q in [0:4)
|           for Q in [0:14) (Spatial-X)
inter_PE_spatial [ ]
|             for C in [0:3) (Spatial-Y)
|               for S in [0:3) (Spatial-Y)
inputs [ Inputs:3 (3) ]
weights [ Weights:24 (24) ]
|                 for R in [0:3)
sums [ Outputs:8 (8) ]
|                   for M in [0:8)
"""
# A read and a write; for the MAC, its one action.
ENERGIES = {
    "DRAM": (512, 512),
    "glb": (18.183829, 14.137929),
    "PE[0..167].inputs": (0.202442, 0.176713),
    "PE[0..167].weights": (1.976602, 1.881657),
    "PE[0..167].sums": (0.2513, 0.2191),
}
TABLES = yaml.dump(
    {
        "ERT": {
            "tables": [
                *(
                    {"name": f"chip.{name}", "actions": [{"name": "read", "energy": r}, {"name": "write", "energy": w}]}
                    for name, (r, w) in ENERGIES.items()
                ),
                {"name": "chip.mac[1..168]", "actions": [{"name": "compute", "energy": x} for x in (0.207692, 0.1)]},
            ]
        },
        "ART": {"tables": [{"name": "chip.glb", "area": 217_000}, {"name": "chip.mac[1..168]", "area": 200}]},
    }
)
# Reads, fills and updates in all instances, and pJ: the exercises' eyeriss_like on its default problem.
REFERENCE = {
    ("O", "sums"): (126 * 57344, 0, 126 * 86016, 4190338.25),
    ("W", "weights"): (126 * 86016, 126 * 1536, 0, 10893306.24),
    ("I", "inputs"): (126 * 86016, 126 * 10752, 0, 1216735.96),
    ("I", "glb"): (1354752, 157296, 0, 3357302.30),
    ("O", "glb"): (0, 0, 401408, 709384.73),
    ("W", "DRAM"): (13824, 0, 0, 884736),
    ("I", "DRAM"): (157296, 0, 0, 10066944),
    ("O", "DRAM"): (0, 0, 401408, 25690112),
}
SMALL = """\
architecture:
  nodes:
    - !Component {name: main, class: DRAM, attributes: {width: 256, datawidth: 8, vector_access_energy: 32}}
    - !Component {name: buffer, class: SRAM, attributes: {depth: 64, datawidth: 8, vector_access_energy: 1}}
    - !Component {name: mac, class: intmac, attributes: {energy: 0}, spatial: {meshX: 4, meshY: 3}}
"""


@pytest.fixture
def files(tmp_path):
    """Writes texts, and joins their paths by commas."""
    count = iter(range(100))
    return lambda *texts: ",".join(str(written(tmp_path, text, f"file{next(count)}.yaml")) for text in texts)


def figures(result):
    levels = result.layers[0].cost.levels
    counts = ((x, x.accesses.read_down, x.accesses.write_from_above, x.accesses.write_from_below) for x in levels)
    return {(x.operand, x.memory): (*ways, x.energy_pj) for x, *ways in counts}


def assert_as_timeloop(result):
    ours = figures(result)
    assert {key: row[:3] for key, row in ours.items()} == {key: row[:3] for key, row in REFERENCE.items()}
    assert {key: row[3] for key, row in ours.items()} == pytest.approx({key: x[3] for key, x in REFERENCE.items()})
    assert result.layers[0].cost.mac_energy_pj == pytest.approx(2250969.22)


@pytest.mark.parametrize("arch", [NODES, TREE])
def test_a_mapping_has_timeloops_counts_and_energies(files, arch):
    result = tilewright.evaluate(files(PROBLEM), files(arch, TABLES), files(MAPPING))
    assert_as_timeloop(result)
    hardware = result.hardware
    assert ([axis.size for axis in hardware.axes], hardware.schedule) == ([14, 12], Schedule.LAYERWISE)
    assert (hardware.area_mm2, hardware.clock_hz) == pytest.approx((0.217 + 168 * 200e-6, 5e8))
    assert load_hardware(hardware_to_dict(hardware)) == hardware


def test_the_folder_of_a_run_is_workload_accelerator_and_mapping(tmp_path):
    written(tmp_path, TREE + PROBLEM, "parsed-processed-input.yaml")
    written(tmp_path, SMALL, "timeloop-mapper.flattened_architecture.yaml")
    written(tmp_path, yaml.dump({"ERT": yaml.safe_load(TABLES)["ERT"]}), "timeloop-mapper.ERT.yaml")
    written(tmp_path, NEST, "timeloop-mapper.map.txt")
    assert_as_timeloop(tilewright.evaluate(tmp_path, tmp_path, tmp_path))
    assert load_hardware(tmp_path / "parsed-processed-input.yaml").mac_pj == 0.207692


def test_energy_is_paid_in_whole_blocks_once_a_layer(files):
    mapping = "mapping: [{target: main, type: temporal, factors: P=16}, {target: buffer, type: temporal, factors: R=3}]"
    result = tilewright.evaluate("O[p] += W[r] * I[p+r]", files(SMALL), files(mapping), size="p=16,r=3", execute=True)
    assert [figures(result)[x, "main"] for x in "WIO"] == [(3, 0, 0, 32), (18, 0, 0, 32), (0, 0, 16, 32)]
    assert figures(result)["O", "buffer"] == (32, 0, 48, 80)
    assert result.agrees


@pytest.mark.parametrize(("depth", "fills"), [(64, 18), (10, 48)])
def test_two_memories_slide_along_one_loop_if_the_outer_holds_its_run(files, depth, fills):
    inner = "- !Component {name: inner, class: SRAM, attributes: {depth: 8, datawidth: 8}}\n    - !Component {name: mac"
    arch = SMALL.replace("- !Component {name: mac", inner).replace("64", str(depth))
    mapping = "mapping: [{target: main, type: temporal, factors: P=16}, {target: inner, type: temporal, factors: R=3}]"
    result = tilewright.evaluate("O[p] += W[r] * I[p+r]", files(arch), files(mapping), size="p=16,r=3", execute=True)
    assert (figures(result)["I", "inner"][1], figures(result)["I", "buffer"][1], result.agrees) == (fills, 18, True)
    assert any("overlap of windows in inner" in note for note in result.network.notes) == (fills > 18)


def test_macs_on_one_mesh_pass_on_an_input_that_they_share(files):
    mapping = "mapping: [{target: buffer, type: temporal, factors: K=2 M=3, permutation: KM}, {target: mac, type: spatial, factors: K=4}]"  # noqa: E501
    result = tilewright.evaluate(PRODUCT, files(SMALL), files(mapping), size="m=3,k=8,c=1", execute=True)
    assert (figures(result)["I", "buffer"][0], figures(result)["W", "buffer"][0], result.agrees) == (3, 24, True)


@pytest.mark.parametrize(
    ("meshes", "reads"),
    [("{meshX: 4, meshY: 3}", 6), ("{meshX: 4}}\n    - !Container {name: y, spatial: {meshY: 3}", 12)],
)
def test_equal_windows_share_a_read_only_within_one_mesh(files, meshes, reads):
    container = f"- !Container {{name: x, spatial: {meshes}}}\n    - !Component {{name: buffer"
    arch = SMALL.replace(", spatial: {meshX: 4, meshY: 3}", "").replace("- !Component {name: buffer", container)
    second = "y" if "name: y" in meshes else "x"
    mapping = f"mapping: [{{target: x, type: spatial, factors: Q=4}}, {{target: {second}, type: spatial, factors: S3}}]"
    result = tilewright.evaluate("O[q] += W[s] * I[q+s]", files(arch), files(mapping), size="q=4,s=3", execute=True)
    assert (figures(result)["I", "main"][0], result.agrees) == (reads, True)


def test_missing_energies_are_estimated_with_a_note(files):
    design = load_design(load_network(files(PROBLEM)), files(NODES), None)
    assert design.hardware.memory("DRAM").read_pj == 64
    assert 1 < design.hardware.memory("glb").read_pj < 4  # Accelergy has 18.2 pJ for eight words
    assert any("sums, weights, inputs, glb, DRAM and mac: these are estimates" in x for x in design.network.notes)


def test_an_architectures_constraints_hold_for_our_networks_too(files):
    design = load_design(load_network("resnet18"), files(NODES), None)
    limits = dict(design.rules.for_layer(design.network.layers[0]).spatial)
    assert limits == {
        "column_x": (Unroll("K", 14), Unroll("OY", 14)),
        "PE_y": (Unroll("K", 2), Unroll("C", 12), Unroll("FY", 12)),
    }
    assert any("M for K" in note for note in design.network.notes)


def test_a_search_keeps_to_the_constraints_and_its_result_replays(files, tmp_path):
    constraints = """\
mapspace_constraints:
  targets:
    - {target: buffer, type: temporal, factors: M=2 K=1 C=3, permutation: CM}
    - {target: buffer, type: dataspace, keep: [A], bypass: [B]}
    - {target: mac, type: spatial, factors_only: [K=4]}
"""
    arch, size = files(SMALL), "m=8,k=8,c=6"
    design = load_design(load_network(PRODUCT, {"m": 8, "k": 8, "c": 6}), arch, files(constraints))
    assert design.rules.for_layer(design.network.layers[0]).order == (Ordered("C", 3), Ordered("M", 2))
    assert (design.hardware.memory("buffer").operands, design.hardware.memory("buffer").bypass) == (("I", "O"), ("O",))
    result = tilewright.map(PRODUCT, arch, constraints=files(constraints), size=size)
    mapping = result.layers[0].mapping
    assert (mapping.spatial["mac_x"], mapping.temporal[0], mapping.spatial.get("mac_y", ())) == (
        (("K", 4),),
        ("C", 3),
        (),
    )
    saved = written(tmp_path, json.dumps(result.to_dict()), "result.json")
    assert tilewright.evaluate(PRODUCT, arch, saved).energy_pj == result.energy_pj


def test_temporal_factors_limit_the_tiles(files):
    limits = "constraints: {targets: [{target: buffer, type: temporal, factors: [M<=2, K=1]}]}"
    arch, size = (
        files(SMALL.replace("meshX: 4, meshY: 3", "meshX: 1").replace("energy: 32", "energy: 3200")),
        "m=8,k=8,c=2",
    )
    free, limited = (tilewright.map(PRODUCT, arch, constraints=x, size=size).layers[0] for x in (None, files(limits)))
    held = [{x.operand: x.held_bits // 8 for x in leaf.cost.levels if x.memory == "buffer"} for leaf in (free, limited)]
    assert max(held[0].values()) >= 16 and limited.cost.energy_pj > free.cost.energy_pj
    assert all(held[1].get(x, 0) <= 2 * most for x, most in {"W": 2, "I": 4, "O": 2}.items())


def test_a_mapping_may_name_the_memories_of_our_own_hardware(files):
    mapping = """\
mapping:
  - {target: buffer, type: spatial, factors: C=4 K=8, permutation: CK, split: 1}
  - {target: buffer, type: temporal, factors: M=6 C=3 K=2, permutation: MCK}
  - {target: buffer, type: datatype, bypass: [Weights]}
"""
    result = tilewright.evaluate(PRODUCT, files(CHIP), files(mapping), size="m=6,k=16,c=12")
    assert result.layers[0].mapping.spatial == {"rows": (("C", 4),), "columns": (("K", 8),)}
    assert figures(result)["W", "dram"][0] == 16 * 12


def test_a_template_includes_files_and_takes_values(tmp_path):
    (tmp_path / "parts").mkdir()
    written(tmp_path / "parts", SMALL.replace("64", "{{depth | default(16) * 2}}"), "arch.yaml")
    top = """\
{{add_to_path(cwd() ~ '/parts')}}
{% set name = 'arch' ~ '.yaml' %}
{% if not path_exists('none.yaml') and other is not defined %}
architecture: {{include(name, 'architecture')}}
{% endif %}
variables: { {% for n in range(2) %}v{{n}}: {{n}}, {% endfor %} }
"""
    path = written(tmp_path, top, "top.yaml.jinja2")
    assert [load_hardware(f"{path}{x}").memory("buffer").size_bits for x in ("", ",depth=100")] == [32 * 8, 200 * 8]
    with pytest.warns(UserWarning, match=r"No template uses dept, .* Did you mean depth\?"):
        load_hardware(f"{path},dept=100")


@pytest.mark.parametrize(
    "text",
    [
        "{# a remark #}a: 1",
        "a: {{ 1 if chip.banks is defined else 2 }}",
        "a: {{ chip.banks | default(4) + chip['depth'] | default(1) }}",
        "a: {{ 0 | default(5, true) + 0 | default(7) }}",
        "{% for key in chip %}{{ key }}: {{ chip[key] }}\n{% endfor %}",
    ],
)
def test_a_template_is_filled_in_as_by_jinja(tmp_path, text):
    values = {"chip": {"depth": 64, "width": 8}}
    filled = templates.load(written(tmp_path, text), templates.Variables(values))
    assert filled == yaml.safe_load(Template(text).render(values))


def test_a_filters_keywords_are_not_dropped():
    with pytest.raises(UserError, match="more than arithmetic"):
        worked_out("2.567 | round(precision=1)", {})


def test_layers_take_their_shape_from_an_included_file_and_a_folder_is_a_network(tmp_path):
    written(tmp_path, PROBLEM.replace("problem:", "base_ignore: &base"), "base.yaml")
    (tmp_path / "net").mkdir()
    for number in (10, 2):
        text = f"{{{{include_text('../base.yaml')}}}}\nproblem:\n  <<<: *base\n  instance: {{M: {number}, P: 2 * C}}"
        written(tmp_path / "net", text, f"{number}.yaml")
    layers = load_network(tmp_path / "net").layers
    assert [(x.name, x.macs) for x in layers] == [(str(m), 3 * m * 9 * 6 * 112) for m in (2, 10)]


@pytest.mark.parametrize(
    "formula",
    [
        *("max(1, ceil(log2(n))) if n >= 1 else 1", "n // 5 + n % 5 * 2", "n ** 2 / 8 - -1", "pow(2, n) > n > 3"),
        *("2 ** 3 ** 2", "-n ** 2", "2 ** -n ** 0 * 3", "-n // 5", "n * .5 + 1.5"),
    ],
)
def test_formulas_have_pythons_values(formula):
    import math

    assert worked_out(formula, {"n": 12}) == eval(formula, vars(math) | {"n": 12})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("depth: 64", "depth: \"open('made', 'w')\"", "calls open.*Code is not run"),
        ("depth: 64", "depth: \"'a'.upper()\"", "more than arithmetic"),
        ("depth: 64", "depth: {{ cwd.__globals__ }}", "needs a value for cwd"),
        ("depth: 64", "depth: 9 ** 9 ** 9 ** 9 ** 9", "formula has no value"),
        ("depth: 64", "depth: entries, entries: depth", "entries is no size"),
        ("depth: 64", "depth: DEPTH", "buffer: depth: DEPTH has no value"),
        ("depth: 64", "depth: 0.5", "depth is 0.5. Give a whole number"),
        ("depth: 64", "depth: {{depth}}", "needs a value for depth.*,depth=VALUE"),
        ("depth: 64", "depth: {{include_text('notes.txt')}}", "no such YAML file"),
        ("depth: 64", "depth: {{include_text('file0.yaml')}}", "include each other"),
        ("depth: 64", "depth: {% for a in range(999) %}{% for b in range(999) %}{% endfor %}{% endfor %}", "steps"),
        ("depth: 64", "depth: {% macro m() %}{% endmacro %}", "Jinja's Macro"),
        ("depth: 64", "depth: !!python/name:os.getcwd ''", "it has the tag"),
        ("width: 256", "width: 100", "100 bit is no whole number"),
        ("spatial: {meshX: 4, meshY: 3}", "spatial: {meshx: 4}", "spatial has the key meshx"),
        ("class: intmac", "class: adder", "no compute unit"),
        ("attributes: {depth", "atributes: {depth", "the key atributes is unknown"),
        ("!Component {name: buffer", "!Memory {name: buffer", "!Memory is no node"),
    ],
)
def test_faults_of_an_architecture_are_named_and_no_code_runs(files, tmp_path, monkeypatch, old, new, message):
    monkeypatch.chdir(tmp_path)
    written(tmp_path, "64", "notes.txt")
    with pytest.raises(UserError, match=rf"file0\.yaml.*{message}"):
        load_hardware(files(SMALL.replace(old, new)))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("M4", "M2", "the factors of M make 16, and .* has 32"),
        ("M4", "M4 K2", "has no loop K"),
        ("M4", "M:4", "is no factor"),
        ("Q=14", "Q=28", "Q=28 has no room in the mesh of 14 × 1"),
        ("target: sums", "target: sum", "targets sum, which the accelerator lacks. Did you mean sums"),
        ("permutation: QP", "permutaton: QP", "Did you mean permutation"),
        ("factors: M=8", "factors: M=32", "sums holds"),
    ],
)
def test_faults_of_a_mapping_are_named(files, old, new, message):
    with pytest.raises(UserError, match=message):
        tilewright.evaluate(files(PROBLEM), files(NODES), files(MAPPING.replace(old, new)))


def test_what_is_not_obeyed_gets_a_note(files):
    arch = SMALL.replace("depth: 64", "depth: 64, min_utilization: 0.5")
    arch = arch.replace("energy: 32}", "energy: 32}, constraints: {temporal: {no_reuse: [Inputs]}}")
    with collected_notes() as notes:
        load_hardware(files(arch))
    assert notes == [
        "Timeloop's no_reuse is not modelled at main.",
        "Timeloop's min_utilization is not modelled at buffer.",
    ]
