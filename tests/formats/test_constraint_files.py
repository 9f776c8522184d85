import json
from dataclasses import replace

import pytest
from samples import CHIP, PRODUCT, PRODUCT_MAPPING, written

from tilewright import UserError
from tilewright.formats.constraints import load_rules
from tilewright.formats.hardware import load_hardware
from tilewright.formats.mappings import MappingEntry, mapping_from, mapping_to_dict
from tilewright.hardware import Unroll
from tilewright.mapping import Constraints, Cut, Loop, Mapping, Ordered, Residence
from tilewright.workload import Network, parse_einsum

FC = replace(parse_einsum(PRODUCT, {"m": 6, "k": 16, "c": 12}, "fc"), op="Gemm")
CONV = replace(parse_einsum("O[k,ox] += W[k,c,fx] * I[c,ox+fx]", {"k": 8, "c": 4, "ox": 9, "fx": 3}, "conv"), op="Conv")
POOL = replace(parse_einsum("O[g,ox] max= I[g,2*ox+fx]", {"g": 8, "ox": 4, "fx": 2}, "pool"), op="MaxPool")
NETWORK = Network("net", (CONV, POOL, FC))


@pytest.fixture
def read(tmp_path):
    chip = load_hardware(written(tmp_path, CHIP))

    def constraints(text, name="rules.yaml"):
        rules = load_rules(written(tmp_path, text, name), NETWORK, chip)
        return [rules.for_layer(layer) for layer in NETWORK.layers]

    return constraints


def test_the_closest_entry_pins_a_layer(read):
    conv, pool, fc = read(f"""
        format: 1
        layers:
          default:
            spatial: {{rows: [c 4], columns: [filters <= 8, OX]}}
          Conv:
            spatial: {{rows: []}}
            order: [FX, [OX, 3]]
          fc:
            mapping: {json.dumps(PRODUCT_MAPPING)}
    """)
    assert conv == Constraints((("rows", ()),), (Ordered("FX"), Ordered("OX", 3)))
    unrolls = (("rows", (Unroll("C", 4, exact=True),)), ("columns", (Unroll("filters", 8), Unroll("OX"))))
    assert pool == Constraints(unrolls, lenient=True)
    assert fc.mapping.temporal == (Loop("M", 6), Loop("C", 3), Loop("K", 2))
    assert fc.mapping.cuts["O"] == {"buffer": Cut(2, buffers=2), "dram": Cut(3)}


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ("Covn: {order: [K]}", r"layers > Covn: net has no layer or operator of that name. Did you mean conv\?"),
        ("conv: {ordre: [K]}", r"Did you mean order\?"),
        ("conv: {spatial: {row: [K]}}", r"chip has no axis row. Did you mean rows\?"),
        ("conv: {spatial: {rows: [K 4, C 2]}}", "axis rows has 4 units and this unrolls 8"),
        ("conv: {spatial: {rows: [K 2, K 2]}}", "lists a loop twice"),
        ("conv: {spatial: {rows: [K 0]}}", "K has size 0"),
        ("conv: {order: [M]}", "no layer that it covers has a loop M"),
        ("default: {spatial: {rows: [Q]}}", "no layer that it covers has a loop Q"),
        ("conv: {order: [K <= 4]}", "order gives a limit for K"),
        (f"fc: {{order: [K], mapping: {PRODUCT_MAPPING}}}", "a mapping pins everything"),
        (f"default: {{mapping: {PRODUCT_MAPPING}}}", "Layer conv: it has no loop M"),
        (f"fc: {{mapping: {PRODUCT_MAPPING | {'windows': {'I': ['registers']}}}}}", "no cut there"),
    ],
    ids=lambda value: value[:30],
)
def test_a_constraint_that_cannot_be_meant_is_refused(read, entries, message):
    with pytest.raises(UserError, match=rf"(?i)rules\.yaml.*{message}"):
        read(f"layers:\n  {entries}")


def test_a_saved_result_pins_the_layers_that_it_has(read):
    result = {"format": 1, "layers": [{"name": "fc", "cycles": 1, "mapping": PRODUCT_MAPPING}]}
    conv, _, fc = read(json.dumps(result), "result.json")
    assert conv == Constraints()
    assert fc.mapping.spatial == {"rows": (Loop("C", 4),), "columns": (Loop("K", 8),)}


def test_windows_and_residence_survive_being_written(tmp_path):
    mapping = Mapping(
        {"rows": (), "columns": (Loop("K", 2), Loop("C", 2))},
        (Loop("OX", 9),),
        {"I": {"registers": Cut(0, 2, window=True), "buffer": Cut(1)}},
        Residence((("I", "buffer"),), (("buffer", 96),)),
    )
    content = json.dumps(mapping_to_dict(mapping, load_hardware(written(tmp_path, CHIP))))
    assert mapping_from(MappingEntry.model_validate_json(content)) == mapping


def test_zigzag_unrollings_are_limits_and_its_hints_narrow_open_axes(read):
    conv, pool, fc = read("""
        - name: default
          spatial_mapping:
            D1:
              - K, 32
              - D, 2
          spatial_mapping_hint: {D1: [C], D2: [OX, FX], D3: [K]}
          temporal_ordering: [[D, "*"], [C, 2], ["*", "*"]]
          memory_operand_links: {O: O, W: I2, I: I1}
        - name: Pooling
          spatial_mapping: {D2: ["G, 8"], D1: ["C, 1"]}
        - name: not in this network
          spatial_mapping: {D4: ["K, 2"]}
          memory_operand_links: {O: O, W: I1, I: I2}
    """)
    assert dict(conv.spatial) == {"rows": (Unroll("K", 32),), "columns": (Unroll("OX"), Unroll("FX"))}
    assert dict(pool.spatial) == {"rows": (), "columns": (Unroll("G", 8),)}
    assert dict(fc.spatial) == {"rows": (Unroll("K", 32), Unroll("M", 2))}
    assert (conv.order, fc.order) == ((Ordered("C", 2),), (Ordered("M"), Ordered("C", 2)))
    assert conv.lenient


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("memory_operand_links: {O: O, W: I1, I: I2}", "memory_operand_links sends W to I1"),
        ("temporal_ordering: [['*', '*'], [K, 2]]", "Only the innermost can be pinned"),
        ("temporal_ordering: [[K, 0]]", "0 is too small"),
        ("spatial_mapping: {D3: ['K, 2']}", "chip has no axis D3"),
        ("spatial_maping: {}", r"Did you mean spatial_mapping\?"),
    ],
)
def test_what_we_cannot_obey_in_a_zigzag_mapping_is_refused_by_name(read, entry, message):
    with pytest.raises(UserError, match=f"at default.*{message}"):
        read(f"- name: default\n  {entry}")


def test_a_zigzag_mapping_that_would_pin_nothing_is_refused(read):
    with pytest.raises(UserError, match="no entry for any layer of net"):
        read("- name: defualt")


def test_a_zigzag_mapping_for_other_loops_is_refused(read):
    with pytest.raises(UserError, match="unrolls D0, D2, and no layer of net has such a loop"):
        read("- {name: default, spatial_mapping: {D1: ['D0, 8'], D2: ['D2, 8']}}")
