"""The JSON of `map` and `evaluate`. docs/commands.md explains each key."""

import math
from dataclasses import asdict

from tilewright.formats.groups import groups_to_dicts
from tilewright.formats.hardware import hardware_to_dict
from tilewright.formats.mappings import mapping_to_dict
from tilewright.hardware import Hardware, Schedule
from tilewright.mapping import precision_of
from tilewright.plan import Leaf
from tilewright.plan.curve import Curve, Traffic
from tilewright.plan.mesh import Spread
from tilewright.plan.result import Comparison, Result

FORMAT = 2


def result_to_dict(result: Result) -> dict[str, object]:
    widths = {operand: bits for operand, bits in result.settings.bits._asdict().items() if bits}
    power, resident = result.power, result.settings.schedule == Schedule.RESIDENT
    return {
        "format": FORMAT,
        "network": result.network.name,
        "total": {
            "macs": result.macs,
            "energy_pj": result.energy_pj,
            "cycles": result.cycles,
            "seconds": result.seconds,
            "area_mm2": result.hardware.area_mm2 * result.hardware.chips,
            "utilisation": result.utilisation,
            "accesses": result.accesses(),
            "offchip_bytes": math.ceil(result.offchip_bits / 8),
            "watts": power and power.watts,
            "leakage_pj": power and power.leakage_pj,
            "rate": power and power.rate,
            **({"peak_tops_per_watt": 2 / result.hardware.mac_pj} if result.hardware.macro else {}),
        },
        **(
            {"language": result.tokens._asdict() | result.service._asdict()} if result.tokens and result.service else {}
        ),
        **({"chips": _spread_to_dict(result.spread)} if result.spread else {}),
        **({"curve": _curve_to_dict(result.curve)} if result.curve else {}),
        "gap": result.gap,
        "groups": groups_to_dicts(result),
        "fetches_ahead": result.overlaps,
        "search_seconds": result.search_seconds,
        "settings": asdict(result.settings) | {"bits": widths, "resident": resident},
        "layers": [_layer_to_dict(layer, result.hardware) for layer in result.layers],
        "not_modelled": [{"name": x.name, "op": x.op} for x in result.network.not_modelled],
        "notes": list(result.network.notes),
        "arch": hardware_to_dict(result.hardware),
    }


def comparison_to_dict(comparison: Comparison) -> dict[str, object]:
    return {"format": FORMAT, "results": [result.to_dict() for result in comparison.results]}


def _curve_to_dict(curve: Curve) -> dict[str, object]:
    def figures(traffic: Traffic | None) -> dict[str, float] | None:
        return traffic and {"offchip_bytes": math.ceil(traffic.bits / 8), "gap": traffic.gap}

    points = [
        {"size_bytes": point.size_bits // 8, **{str(x): figures(point.traffic.get(x)) for x in Schedule}}
        for point in curve.points
    ]
    return {"memory": curve.memory, "least_bytes": math.ceil(curve.least_bits / 8), "points": points}


def _spread_to_dict(spread: Spread) -> dict[str, object]:
    parts = ("weights", "caches", "activations")
    return {
        "count": spread.mesh.chips,
        "stages": spread.mesh.stages,
        "axes": [{"chips": x, "kinds": list(kinds)} for x, kinds in zip(spread.mesh.axes, spread.kinds, strict=True)],
        "bytes_on_each": {x.memory: {part: math.ceil(getattr(x, part) / 8) for part in parts} for x in spread.demands},
    }


def _layer_to_dict(plan: Leaf, hardware: Hardware) -> dict[str, object]:
    layer, cost = plan.layer, plan.cost
    return {
        "name": layer.name,
        "op": layer.op,
        "macs": cost.macs,
        "energy_pj": cost.energy_pj,
        "cycles": cost.cycles,
        "elements": {operand: layer.elements(operand) if operand in layer.operands else 0 for operand in "WIO"},
        "gap": plan.gap,
        "mapping": mapping_to_dict(plan.mapping, hardware),
        **({"tile": plan.tile.sizes} if plan.tile else {}),
        **({"parts": {part: mapping_to_dict(x, hardware) for part, x in plan.parts}} if plan.parts else {}),
        "einsum": str(layer),
        "loops": layer.sizes,
        "repeats": layer.repeats,
        "fused": [{"name": x.name, "op": x.op} for x in layer.epilogue],
        "bits": precision_of(layer, hardware)._asdict(),
        "sparsity": layer.sparsity.written(),
        "spared_macs": cost.spared_macs,
        "mappings_priced": plan.priced,
        "utilisation": cost.utilisation,
        "bottleneck": cost.bottleneck,
        "compute_cycles": cost.compute_cycles,
        "spatial_stall_cycles": cost.spatial_stall_cycles,
        "temporal_stall_cycles": cost.temporal_stall_cycles,
        "fill_cycles": cost.fill_cycles,
        "startup_cycles": cost.startup_cycles,
        "overlapped_cycles": cost.overlapped_cycles,
        "imbalance_cycles": cost.imbalance_cycles,
        "mac_energy_pj": cost.mac_energy_pj,
        "macro_energy_pj": cost.macro_energy_pj,
        "hop_energy_pj": cost.hop_energy_pj,
        "fused_energy_pj": cost.fused_energy_pj,
        "vector_energy_pj": cost.vector_energy_pj,
        "vector_cycles": cost.vector_cycles,
        "hops": cost.hops,
        "levels": [x._asdict() | {"accesses": x.accesses._asdict(), "spared": x.spared._asdict()} for x in cost.levels],
        "ports": [port._asdict() for port in cost.ports],
    }
