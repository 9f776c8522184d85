from samples import CHIP, PRODUCT, PRODUCT_MAPPING, written

from tilewright.formats.hardware import load_hardware
from tilewright.formats.mappings import MappingEntry, mapping_from
from tilewright.mapping.nest import loop_nest
from tilewright.workload import parse_einsum


def test_a_tile_covers_the_loops_indented_under_it(tmp_path):
    layer = parse_einsum(PRODUCT, {"m": 6, "k": 15, "c": 12})
    mapping = mapping_from(MappingEntry.model_validate(PRODUCT_MAPPING))
    assert loop_nest(layer, load_hardware(written(tmp_path, CHIP)), mapping) == [
        "# k stops at 15 of 16: its last tile is short",
        "# W bypasses buffer",
        "dram holds W, I, O",
        "buffer holds I",
        "for k in range(2):",
        "  buffer holds O (2 buffers)",
        "  for c in range(3):",
        "    registers holds W",
        "    for m in range(6):",
        "      parallel for c in range(4):  # rows",
        "        parallel for k in range(8):  # columns",
        "          O[m, k] += I[m, c] * W[c, k]",
    ]
