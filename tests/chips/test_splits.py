"""Layers shared among chips, against NumPy; the path against brute force; and collectives against their formulas."""

import math
from collections import Counter

import numpy as np
import pytest
from language_models import FAMILIES

from tilewright.chips import path
from tilewright.chips.choices import choices, localised
from tilewright.chips.layouts import COPIED
from tilewright.chips.program import program_of
from tilewright.formats.hardware import load_hardware
from tilewright.formats.workloads import load_network
from tilewright.hardware import Link, Schedule
from tilewright.hardware.links import Collective, exchange
from tilewright.plan.uses import Uses
from tilewright.workload import values

H100 = load_hardware("h100")


def calls_of(config, phase, batch=2, sequence=6):
    network = load_network(config, {"batch": batch, "sequence": sequence}, phase=phase)
    return program_of(Uses(network, H100), Schedule.FUSED), network.outputs


def part_of(whole, layout, chip):
    """Chips past the end of an uneven split get zeros."""
    if not layout.period:
        return whole
    rows = np.pad(whole, (0, -len(whole) % layout.period)).reshape(-1, layout.period)
    return np.pad(rows, ((0, 0), (0, (chip + 1) * layout.chunk)))[:, chip * layout.chunk :][:, : layout.chunk].ravel()


def computed(layer, flats):
    output = np.zeros_like(flats[layer.output.tensor])
    (result,) = values.compute(layer, lambda view: values.read(view, flats[view.tensor]))
    values.store(layer.output.view, output, result)
    return output


@pytest.mark.parametrize("chips", [2, 3])
def test_the_chips_parts_make_up_the_whole_layer(chips):
    random, covered = np.random.default_rng(0), Counter()
    asked = [(name, phase) for name in ("qwen3", "mixtral", "deepseek_v3") for phase in ("prefill", "decode")]
    for kernel in {call.kernel for name, phase in asked for call in calls_of(FAMILIES[name], phase)[0]}:
        layer = kernel.layer
        flats = {name: random.normal(size=x.elements) for name, x in zip(kernel.names, kernel.tensors, strict=True)}
        for choice in () if layer.opaque else choices(kernel, chips, [None] * len(flats)):
            needs = dict(zip(kernel.names, choice.needs, strict=True))
            # A chip's part of a copied tensor starts where the first chip's does not.
            if not choice.loop or any(needs[x.tensor] == COPIED and choice.loop in x.loops for x in layer.inputs):
                continue
            own, result = localised(layer, choice, chips, choice.needs), needs[layer.output.tensor]
            made = [computed(own, {x: part_of(flats[x], needs[x], chip) for x in flats}) for chip in range(chips)]
            whole = computed(layer, flats)
            if result.partial:
                assert np.allclose(sum(made), whole), layer.name
            else:
                for chip, part in enumerate(made):
                    real = part_of(np.ones_like(whole), result, chip)
                    assert np.allclose(part * real, part_of(whole, result, chip)), layer.name
            covered.update([choice.kind, "terms" * result.partial, "uneven" * bool(choice.division.extent % chips)])
    assert min(covered[x] for x in ("tensor", "expert", "data", "terms", "uneven")) >= 5


@pytest.mark.parametrize(("batch", "sequence"), [(1, 1), (4, 4096), (64, 512)])
def test_the_beam_loses_nothing_to_a_search_of_all_states(monkeypatch, batch, sequence):
    wide = FAMILIES["mistral"] | {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 2}
    calls, results = calls_of(wide, "prefill", batch, sequence)

    def cycles():
        return sum(sum(path.roofline(x.kernel, H100)) for x in path.shared(calls, results, H100, path.Axis(2)).calls)

    found = cycles()
    monkeypatch.setattr(path, "BEAM", 10**6)
    assert found == pytest.approx(cycles(), rel=1e-4)


def test_collectives_send_what_the_ring_algorithms_do():
    node, network = Link("node", 8, 100.0, 7, 2.0), Link("network", 64, 10.0, 50, 5.0)
    assert exchange([node], Collective.ALL_REDUCE, 8000, 4) == (14, 120.0, 24000.0)  # 2 (n - 1) / n of the tensor
    assert exchange([node], Collective.ALL_GATHER, 8000, 8).cycles == 70.0
    assert exchange([node], Collective.ALL_TO_ALL, 8000, 2).cycles == 40.0
    assert exchange([node, network], Collective.REDUCE_SCATTER, 8000, 32).cycles == 70.0 + 1000 * 3 / 4 / 10
    assert exchange([node, network], Collective.ALL_GATHER, 8000, 2, pitch=8) == (50, 400.0, 20000.0)
    hops = [node._replace(chips=64, topology=x).hops(16) for x in ("switch", "ring", "torus")]
    assert hops == [1, 16 // 2, 2 * math.isqrt(16) // 2]
