"""Seeded densities, and hardware that uses them or computes in its memory, on top of `generators`."""

from dataclasses import replace
from random import Random

from tilewright.hardware import Axis, Hardware
from tilewright.hardware.in_memory import with_macro
from tilewright.hardware.macro import Macro
from tilewright.hardware.zeros import Encoding, Sparing, Zeros
from tilewright.sparsity import Density, Sparsity, pattern
from tilewright.workload import Layer

ENCODINGS = [Encoding("bitmask"), Encoding("coordinates", 3), Encoding("run-length", 2)]


def random_density(rng: Random) -> Density | None:
    share = rng.choice([0.1, 0.3, 0.5, 0.8])
    patterns = [pattern(2, 4), pattern(1, 4), pattern(1, 2), pattern(2, 3)]
    return rng.choice([None, Density(share), Density(share), Density(share, even=True), rng.choice(patterns)])


def with_densities(rng: Random, layer: Layer) -> Layer:
    return replace(layer, sparsity=Sparsity(**{operand: random_density(rng) for operand in layer.operands}))


def with_zeros(rng: Random, hardware: Hardware) -> Hardware:
    """The accelerator with some formats, and some gating or skipping in its memories and MAC units."""
    leaders = {"W": [("I",)], "I": [("W",)], "O": [("W",), ("I",), ("W", "I")]}
    encodings = [*ENCODINGS, Encoding.of_pattern(pattern(2, 4))]
    memories = (
        replace(
            memory,
            formats=tuple((x, rng.choice(encodings)) for x in memory.operands if rng.random() < 0.6),
            sparing=tuple(
                Sparing(x, rng.choice(leaders[x]), rng.random() < 0.5) for x in memory.operands if rng.random() < 0.6
            ),
        )
        for memory in hardware.memories
    )
    gates, skips = rng.choice([("I", ""), ("WI", ""), ("I", "W"), ("", "W"), ("", "I"), ("", "WI"), ("", "")])
    ways = [{}, {"lookahead": 2}, {"compacts": 8}, {"pattern": pattern(2, 4)}]
    zeros = Zeros(tuple(gates), tuple(skips), **(rng.choice(ways) if skips else {}))
    return replace(hardware, memories=tuple(memories), zeros=zeros, confidence=rng.choice([0.6, 0.999]))


def in_memory(rng: Random, hardware: Hardware) -> Hardware:
    """The accelerator with a macro on two of its axes, which it must have."""
    rows, columns = rng.sample([axis.name for axis in hardware.axes], 2)
    axes = tuple(Axis(axis.name, axis.size + rng.randint(0, 3)) for axis in hardware.axes)
    memories = tuple(replace(memory, whole_tiles=False, folds=False) for memory in hardware.memories)
    macro = rng.choice([Macro("analog", rows, columns, 2, 6), Macro("digital", rows, columns, rng.choice([1, 4, 8]))])
    return with_macro(replace(hardware, axes=axes, memories=memories), macro)
