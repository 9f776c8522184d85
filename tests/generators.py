"""Seeded random layers, hierarchies and mappings that between them use every feature of the cost model."""

import math
from collections.abc import Iterator
from dataclasses import replace
from random import Random

from tilewright.hardware import COUNTINGS, Axis, Flow, Hardware, Memory, Port
from tilewright.mapping import Cut, Level, Loop, Mapping, Residence, route
from tilewright.precision import Precision
from tilewright.workload import COPY, Expr, Index, Layer, Operand, Relevance


def random_case(seed: int, max_points: int = 4000) -> tuple[Layer, Hardware, Mapping]:
    """A layer, an accelerator with room for any of its tiles, and a mapping of one onto the other."""
    rng = Random(seed)
    layer, hardware = random_layer(rng, max_points), roomy(random_hardware(rng))
    hardware = with_fixed_costs(Random(-seed), hardware) if seed % 3 == 2 else hardware
    return layer, hardware, random_mapping(rng, layer, hardware)


def features(layer: Layer, hardware: Hardware, mapping: Mapping) -> dict[str, bool]:
    """Which of the cost model's features a case uses."""
    cuts = [(hardware.memory(name), cut) for cuts in mapping.cuts.values() for name, cut in cuts.items()]
    pairs = [index.terms for index in layer.windows(layer.windowed) if len(index.terms) == 2]
    routes = {x: route(layer, hardware, x, mapping.residence) for x in layer.operands}
    return {
        "strides": any(stride > 1 for (_, stride), _ in pairs),
        "dilation": any(spacing > 1 for _, (_, spacing) in pairs),
        "padding": any(index.offset < 0 for index in layer.windows(layer.windowed)),
        "groups": layer.is_product and layer.sizes.get("G", 1) > 1,
        "transposed convolution": layer.windowed == "O",
        "pooling or element-wise": not layer.is_product,
        "repeats": layer.repeats > 1,
        "short tiles": any(mapping.unrolled(name) * mapping.steps(name) > size for name, size in layer.loops),
        "bypass": any(len(mapping.cuts[x]) < len(levels) for x, levels in routes.items()),
        "windows in time": any(cut.window and memory.window == "time" for memory, cut in cuts),
        "windows between neighbours": any(cut.window and memory.window == "neighbours" for memory, cut in cuts),
        "systolic axes": any(axis.systolic and mapping.spatial.get(axis.name) for axis in hardware.axes),
        "whole tiles": any(memory.whole_tiles for memory, _ in cuts),
        "axes without multicast": any(not x.multicast and mapping.spatial.get(x.name) for x in hardware.axes),
        "latency": any(memory.latency_cycles for memory, _ in cuts),
        "steps of several cycles": hardware.mac_cycles > 1,
        "residence": any(home != "dram" for _, home in mapping.residence.homes),
    } | {f"{name} counting": hardware.counting == counting for name, counting in COUNTINGS.items()}


def random_layer(rng: Random, max_points: int = 200) -> Layer:
    """A convolution, product, transposed convolution, pooling or element-wise layer of at most so many points."""
    kinds = [_convolution] * 5 + [_product, _product, _transposed, _pooling, _elementwise]
    build = rng.choice(kinds)
    while True:
        layer = build(rng)
        if 1 < layer.iterations <= max_points and all(layer.elements(name) for name in layer.operands):
            bits = rng.choice([Precision(), Precision(), Precision(4, 8, 8, 24), Precision(16, 16, 16, 32)])
            return replace(layer, bits=bits, repeats=rng.choice([1, 1, 1, 3]))


def _sizes(rng: Random, **largest: int) -> dict[str, int]:
    return {loop: rng.choice([1, rng.randint(1, size), rng.randint(2, size)]) for loop, size in largest.items()}


def _window(rng: Random, sizes: dict[str, int], position: str, tap: str) -> Index:
    stride, dilation = rng.choice([1, 1, 1, 2, 3]), rng.choice([1, 1, 1, 2, 3])
    before, after = rng.choice([0, 0, 1, 2]), rng.choice([0, 0, 1, 2, -1])
    span = 1 + stride * (sizes[position] - 1) + dilation * (sizes[tap] - 1)
    return Index(((position, stride), (tap, dilation)), max(1, span - before - after), -before)


def _operand(name: str, sizes: dict[str, int], *indices: str | Index) -> Operand:
    return Operand(name, tuple(Index.plain(x, sizes[x]) if isinstance(x, str) else x for x in indices), name)


def _convolution(rng: Random) -> Layer:
    sizes = _sizes(rng, B=2, G=3, K=6, C=6, OY=6, FY=3) | {"OX": rng.randint(1, 12), "FX": rng.randint(1, 5)}
    rows, columns = _window(rng, sizes, "OY", "FY"), _window(rng, sizes, "OX", "FX")
    inputs = _operand("W", sizes, "G", "K", "C", "FY", "FX"), _operand("I", sizes, "B", "G", "C", rows, columns)
    return Layer("conv", tuple(sizes.items()), inputs, _operand("O", sizes, "B", "G", "K", "OY", "OX"), "Conv")


def _transposed(rng: Random) -> Layer:
    sizes = _sizes(rng, K=5, C=5, OY=4, FY=3) | {"OX": rng.randint(1, 8), "FX": rng.randint(1, 4)}
    rows, columns = _window(rng, sizes, "OY", "FY"), _window(rng, sizes, "OX", "FX")
    inputs = _operand("W", sizes, "C", "K", "FY", "FX"), _operand("I", sizes, "C", "OY", "OX")
    return Layer("transposed", tuple(sizes.items()), inputs, _operand("O", sizes, "K", rows, columns), "ConvTranspose")


def _product(rng: Random) -> Layer:
    sizes = _sizes(rng, B=3, M=14, K=14, C=14)
    weights = _operand("W", sizes, *rng.choice(["CK", "BCK"]))
    inputs = weights, _operand("I", sizes, *"BMC")
    return Layer("product", tuple(sizes.items()), inputs, _operand("O", sizes, *"BMK"), "MatMul")


def _pooling(rng: Random) -> Layer:
    sizes = _sizes(rng, G=6, OY=6, FY=3, OX=9, FX=3)
    image = _operand("I", sizes, "G", _window(rng, sizes, "OY", "FY"), _window(rng, sizes, "OX", "FX"))
    output, reduce = _operand("O", sizes, "G", "OY", "OX"), rng.choice(["max", "sum"])
    return Layer("pool", tuple(sizes.items()), (image,), output, "Pool", body=COPY, reduce=reduce)


def _elementwise(rng: Random) -> Layer:
    sizes = _sizes(rng, B=3, G=10, OX=12)
    second = _operand("W", sizes, *rng.choice([("B", "G", "OX"), ("G",)]))
    inputs, output = (second, _operand("I", sizes, "B", "G", "OX")), _operand("O", sizes, "B", "G", "OX")
    return Layer(
        "elementwise", tuple(sizes.items()), inputs, output, "Add", body=Expr(rng.choice(["add", "mul"]), ("W", "I"))
    )


def random_hardware(rng: Random, max_tiers: int = 2) -> Hardware:
    """Up to three axes under up to `max_tiers` tiers of small memories, private or shared, and a DRAM."""
    axes = tuple(
        Axis(f"D{number + 1}", rng.randint(2, 4), systolic=rng.random() < 0.25)
        for number in range(rng.choice([0, 1, 1, 2, 2, 2, 3]))
    )
    memories = [
        _memory(rng, f"{''.join(operands).lower()}{tier}", tier, operands, axes)
        for tier in range(rng.randint(1, max_tiers))
        for operands in rng.choice([["W", "I", "O"], ["W", "I", "O"], ["WIO"], ["W", "IO"], ["WI", "O"], ["IO"], ["W"]])
    ]
    dram = Memory("dram", None, tuple("WIO"), tuple(axis.name for axis in axes), _ports(rng, "WIO"), 100.0, 120.0)
    counting = COUNTINGS[rng.choice(["tilewright", "tilewright", "zigzag", "timeloop"])]
    counting = counting._replace(shares_diagonals=counting.shares_overlaps or len(memories) % 2 == 0)
    return Hardware("random", axes, (*memories, dram), 0.5, hop_pj_per_bit=0.01, counting=counting)


def with_fixed_costs(rng: Random, hardware: Hardware) -> Hardware:
    """The accelerator with some of a start-up, slow MACs, latencies, lost bandwidth and axes without multicast."""
    memories = (
        replace(
            memory,
            latency_cycles=rng.choice([0, 0, 3, 20]),
            block=1 + 3 * (len(memory.name) % 2),
            cluster=1 + len(memory.operands) % 2,
            ports=tuple(port._replace(efficiency=rng.choice([1.0, 0.8])) for port in memory.ports),
        )
        for memory in hardware.memories
    )
    return replace(
        hardware,
        memories=tuple(memories),
        axes=tuple(axis._replace(multicast=axis.systolic or rng.random() < 0.5) for axis in hardware.axes),
        mac_cycles=rng.choice([1, 1, 2, 2.5]),
        startup_cycles=rng.choice([0, 40]),
    )


def roomy(hardware: Hardware) -> Hardware:
    """The same accelerator with memories so large that every tile of a random layer fits."""
    return replace(hardware, memories=tuple(replace(m, size_bits=m.size_bits and 2**30) for m in hardware.memories))


def _memory(rng: Random, name: str, tier: int, operands: str, axes: tuple[Axis, ...]) -> Memory:
    systolic = any(axis.systolic for axis in axes)
    read_pj = rng.choice([0.25, 0.5, 1.0]) * 5**tier
    return Memory(
        name,
        size_bits=rng.choice([64, 128, 256]) * 6**tier * len(operands),
        operands=tuple(operands),
        serves=tuple(axis.name for axis in axes if rng.random() < 0.25 + 0.4 * tier),
        ports=_ports(rng, operands),
        read_pj=read_pj,
        write_pj=read_pj * rng.choice([1.0, 1.25]),
        bypass=tuple(operand for operand in operands if rng.random() < 0.3),
        buffers=rng.choice([None, None, None, 1, 2]),
        window=rng.choice(["none", "time", "neighbours"]) if "I" in operands else "none",
        whole_tiles=systolic and rng.random() < 0.3,
        folds=systolic and tier == 0 and operands == "W" and rng.random() < 0.5,
    )


def _ports(rng: Random, operands: str) -> tuple[Port, ...]:
    """One port for everything, one for reads and one for writes, or one for each operand and flow."""
    name_of = rng.choice(
        [
            lambda operand, flow: "rw",
            lambda operand, flow: "r" if flow.reads else "w",
            lambda operand, flow: f"{operand}_{flow.name}".lower(),
        ]
    )
    carried: dict[str, set[tuple[str, Flow]]] = {}
    for operand in operands:
        for flow in Flow if operand == "O" else (Flow.READ_DOWN, Flow.WRITE_FROM_ABOVE):
            carried.setdefault(name_of(operand, flow), set()).add((operand, flow))
    width, rate = rng.choice([8, 16, 32, 64, 128]), rng.choice([1.0, 1.0, 1.0, 0.5, 2.0])
    word = rng.choice([8, width])
    return tuple(Port(name, width, word, frozenset(flows), rate) for name, flows in carried.items())


def random_mapping(rng: Random, layer: Layer, hardware: Hardware) -> Mapping:
    """A well-formed mapping, often with short tiles. It takes no account of the memories' sizes."""
    spatial = _unrolling(rng, layer, hardware)
    unrolled = Mapping(spatial, (), {}).unrolled
    temporal = [loop for name, size in layer.loops for loop in _split(rng, name, math.ceil(size / unrolled(name)))]
    rng.shuffle(temporal)
    homes = tuple(
        (operand, rng.choice(route(layer, hardware, operand)).memory.name)
        for operand in layer.operands
        if rng.random() < 0.05
    )
    residence = Residence(homes)
    cuts = {x: _cuts(rng, layer, x, route(layer, hardware, x, residence), temporal) for x in layer.operands}
    return Mapping(spatial, tuple(temporal), cuts, residence)


def _unrolling(rng: Random, layer: Layer, hardware: Hardware) -> dict[str, tuple[Loop, ...]]:
    left = dict(layer.sizes)
    spatial = {}
    for axis in hardware.axes:
        loops, units = [], axis.size
        for _ in range(rng.choice([0, 1, 1, 1, 2, 2])):
            if units > 1 and (names := [name for name, size in left.items() if size > 1]):
                name = rng.choice(names)
                loops.append(Loop(name, rng.randint(2, min(units, left[name]))))
                units //= loops[-1].size
                left[name] //= loops[-1].size
        spatial[axis.name] = tuple(loops)
    return spatial


def _split(rng: Random, name: str, steps: int) -> Iterator[Loop]:
    """Loops that cover so many steps: mostly divisors, sometimes with a short last tile or with idle steps."""
    while steps > 1:
        divisors = [size for size in range(2, steps + 1) if steps % size == 0]
        size = rng.choice(divisors) if rng.random() < 0.7 else rng.randint(2, steps + 1)
        yield Loop(name, size)
        steps = math.ceil(steps / size)
    if rng.random() < 0.04:
        yield Loop(name, rng.choice([1, 1, 2]))


def _cuts(rng: Random, layer: Layer, operand: str, levels: tuple[Level, ...], temporal: list[Loop]) -> dict[str, Cut]:
    sliding = [at for at, loop in enumerate(temporal) if layer.relevance(operand, loop.name) is Relevance.PARTLY]
    cuts, lowest = {}, 0
    for level in levels[:-1]:
        if level.optional and rng.random() < 0.5:
            continue
        places = [at for at in sliding if at >= lowest and operand != "O" and level.memory.window != "none"]
        window = bool(places) and rng.random() < 0.6
        at = rng.choice(places) if window else min(rng.randint(lowest, len(temporal)) for _ in range(2))
        cuts[level.memory.name] = Cut(at, level.memory.buffers or rng.choice([1, 1, 2, 2, 3]), window)
        lowest = at + window
    return cuts | {levels[-1].memory.name: Cut(len(temporal))}
