"""Small random networks, a chip for them, and every way to fuse them."""

import itertools
import random
import tempfile
from collections import Counter
from pathlib import Path

import yaml

from tilewright.errors import UserError
from tilewright.formats.builtin.sketch import Sketch
from tilewright.formats.hardware import load_hardware
from tilewright.formats.workloads import load_network
from tilewright.plan import Group, Kept
from tilewright.plan.tree import SharedLoop
from tilewright.workload.attention import Band

CHIP = """
name: chip
clock: 500 MHz
bits: {W: 8, I: 8, O: 8, partial: 16}
mac: {energy: 0.25 pJ}
array:
  - {name: rows, size: 2, dataflow: [reduction]}
  - {name: columns, size: 4, dataflow: [filters, groups, positions]}
memories:
  - {name: registers, size: 2 B, operands: [W], serves: [], width: 8 bit, energy: 0.1 pJ}
  - {name: buffer, size: 1 MiB, operands: [W, I, O], serves: all, width: 4 B, word: 1 B, energy: 4 pJ}
  - {name: dram, size: unlimited, operands: [W, I, O], serves: all, width: 1 B, energy: 50 pJ}
"""
VECTOR_UNIT = {
    "name": "vector",
    "lanes": 4,
    "memory": "buffer",
    "operations": {kind: {"rate": 1, "energy": "0.5 pJ"} for kind in ("arithmetic", "sigmoid", "special", "opaque")},
}


def chip(size_bytes=2**20, vector=False, bypass=False, **more):
    content = yaml.safe_load(CHIP) | more
    content["memories"][1] |= {"size": f"{size_bytes} B", "bypass": ["W", "I"] * bypass}
    return load_hardware(content | ({"vector_units": [VECTOR_UNIT]} if vector else {}))


def two_convolutions(rows=8, channels=2):
    loops = {"k": channels, "c": channels, "r": 3}
    first = {"name": "first", "einsum": "B[p,k] += A[p+r,c] * U[r,c,k]", "loops": {"p": rows + 2, **loops}}
    second = {"name": "second", "einsum": "C[p,k] += B[p+r,c] * V[r,c,k]", "loops": {"p": rows, **loops}}
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "two.yaml")).write_text(yaml.safe_dump({"format": 1, "layers": [first, second]}))
        return load_network(path, {})


def convolutions(rng, blocks=2):
    net = Sketch()
    x = net.input("x", (rng.choice([1, 1, 2]), rng.randint(2, 4), rng.randint(7, 12), rng.randint(5, 8)))
    for number in range(blocks):
        name, channels = f"b{number}", net.shape(x)[1]
        match rng.choice(["plain", "strided", "residual", "inverted", "pool", "concatenated"]):
            case "plain":
                x = net.conv(name, x, rng.randint(2, 4), rng.choice([1, 3, 5]))
            case "strided":
                x = net.conv(name, x, rng.randint(2, 4), 3, 2)
            case "residual":
                x = net.combine(f"{name}.add", net.conv(f"{name}.2", net.conv(f"{name}.1", x, 3, 3), channels, 3), x)
            case "inverted":
                wide = net.conv(f"{name}.expand", x, 6, 1)
                x = net.conv(f"{name}.project", net.conv(f"{name}.depthwise", wide, 6, 3, groups=6), 2, 1)
            case "pool":
                x = net.max_pool(name, net.conv(f"{name}.conv", x, 3, 3), 3, rng.choice([1, 2]), 1)
            case "concatenated":
                parts = [net.conv(f"{name}.{kernel}", x, 2, kernel) for kernel in (1, 3)]
                x = net.conv(f"{name}.mix", net.concatenate(name, parts, 1), 3, 1)
    return net.network("convolutions", net.inputs, [x])


def feed_forward(rng):
    net = Sketch()
    x = net.input("x", (1, rng.randint(5, 12), width := rng.randint(3, 6)))
    normed, hidden = net.layer_norm("norm", x) if rng.random() < 0.5 else x, rng.randint(6, 14)
    up = net.dense("up", normed, hidden, "Relu")
    up = net.combine("gated", net.dense("gate", normed, hidden), up, "mul") if rng.random() < 0.5 else up
    return net.network("feed_forward", net.inputs, [net.combine("add", net.dense("down", up, width), x)])


def attention(rng):
    net, tokens, heads = Sketch(), rng.randint(5, 11), rng.choice([2, 4])
    x, shared = net.input("x", (1, tokens, 4)), rng.choice([heads, heads // 2])
    q, k, v = (net.heads(net.dense(name, x, 2 * n), n) for name, n in (("q", heads), ("k", shared), ("v", shared)))
    band = rng.choice([None, Band(), Band(), Band(high=2)])
    return net.network("attention", net.inputs, [net.dense("out", net.attend("attend", q, k, v, band), 4)])


def random_group(fuser, rng, places=None, depth=0):
    """A group that can run, or None."""
    count = len(fuser.layers)
    if places is None:
        last = rng.randrange(1, count)
        places = range(rng.randrange(last), last + 1)
    loops = [x for x in fuser.sharings(places[-1]) if x.first <= places.start]
    if not loops:
        return None
    split = rng.choice(loops).split
    members, inner = tuple(places), None
    if depth < 2 and rng.random() < 0.5:
        first, last = sorted(rng.sample(places, 2))
        if inner := random_group(fuser, rng, range(first, last + 1), depth + 1):
            members = (*range(places.start, first), inner, *range(last + 1, places.stop))
    loop = SharedLoop(split, rng.randint(1, split.extent - 1), rng.random() < 0.3, not inner and rng.random() < 0.5)
    group = Group(members, loop=loop)
    return group if depth else _with_some_kept(fuser, rng, group)


def _with_some_kept(fuser, rng, group):
    if not (fusion := fusion_of(fuser, group)):
        return None
    parts, kept = list(fusion.nested()), {}
    for tensor in dict.fromkeys(x.tensor for place in group.places for x in fuser.layers[place].operands.values()):
        number = rng.randrange(len(parts))
        users = [x for x in (*fuser.uses.readers[tensor], *fuser.uses.writers[tensor]) if x in group.places]
        outside = all(tensor not in member.homes for member in fusion.flat())
        within = all(place in parts[number].places for place in users)
        if (
            outside
            and within
            and rng.random() < 0.6
            and fuser.staged(tensor, parts[number].tilings, parts[number].places)
        ):
            kept.setdefault(number, []).append(Kept(tensor, "buffer"))

    def keeping(own, number):
        members = tuple(keeping(x, number + 1) if isinstance(x, Group) else x for x in own.members)
        return Group(members, tuple(kept.get(number, ())), own.loop)

    return keeping(group, 0)


def fusion_of(fuser, group):
    try:
        return fuser.fusion(group, {}, Counter())
    except UserError:
        return None


def flat_groups(fuser, places):
    """Every loop, tile, kind of overlap and choice of buffers for some layers."""
    tensors = dict.fromkeys(x.tensor for place in places for x in fuser.layers[place].operands.values())
    for sharing in fuser.sharings(places[-1]):
        for tile, *flags in itertools.product(range(1, sharing.split.extent), (False, True), (False, True)):
            group = Group(tuple(places), loop=SharedLoop(sharing.split, tile, *flags))
            if fusion := fusion_of(fuser, group):
                outside = [x for x in tensors if x not in next(fusion.flat()).homes]
                staged = [Kept(x, "buffer") for x in outside if fuser.staged(x, fusion.tilings, places)]
                for count in range(len(staged) + 1):
                    yield from (group._replace(kept=kept) for kept in itertools.combinations(staged, count))


def cases(seed):
    rng = random.Random(seed)
    return rng, (convolutions, convolutions, feed_forward, attention)[seed % 4](rng)
