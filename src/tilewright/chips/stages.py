"""A pipeline's stages, and the memory that the chips of each need."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from tilewright.chips.collectives import collective_kernel
from tilewright.chips.program import Call, lifetimes
from tilewright.hardware import Hardware
from tilewright.hardware.links import Collective
from tilewright.plan.mesh import Demand, Mesh
from tilewright.workload import Role

SLACK = 0.02  # of a stage's even share of the weights and caches, by which a cut moves to where less has to be sent


def staged(calls: Sequence[Call], results: Collection[str], mesh: Mesh) -> tuple[list[list[Call]], tuple[str, ...]]:
    """The calls of each stage, which ends by sending what later ones need, and the results' names after that."""
    if mesh.stages == 1:
        return [list(calls)], tuple(results)
    lives, current, stages = lifetimes(calls), dict[str, str](), []
    cuts = [0, *_cuts(calls, mesh.stages), len(calls)]
    for number, (start, stop) in enumerate(itertools.pairwise(cuts), start=1):
        stage = [call._replace(names=tuple(current.get(x, x) for x in call.names)) for call in calls[start:stop]]
        for name, (first, last, stored) in lives.items():
            if first < stop <= last and stored.role is not Role.WEIGHT:
                # The link that joins this stage to the next spans both.
                span = max(x for x in (1, *_powers(mesh.chips)) if number * mesh.stage_chips % x == 0)
                kernel = collective_kernel(Collective.SEND, 2, min(span, mesh.chips // 2), stored, stored.elements)
                source, current[name] = current.get(name, name), f"{name}/send{number}"
                stage.append(Call(kernel, (source, current[name])))
        stages.append(stage)
    return stages, tuple(current.get(name, name) for name in results)


def demands(calls: Sequence[Call], hardware: Hardware) -> tuple[Demand, ...]:
    """Weights live where W does and activations where I does. Caches are read as W."""
    homes = {role: hardware.levels("I" if role is Role.ACTIVATION else "W")[-1] for role in Role}
    bits, changes = Counter[Role](), [0] * (len(calls) + 1)
    for first, last, stored in lifetimes(calls).values():
        if stored.role is not Role.ACTIVATION:
            bits[stored.role] += stored.bits
        elif not stored.transient:
            changes[first] += stored.bits
            changes[last + 1] -= stored.bits
    bits[Role.ACTIVATION] = max(itertools.accumulate(changes))
    return tuple(
        Demand(
            memory.name,
            memory.size_bits and memory.size_bits * hardware.instances(memory),
            *(bits[role] if homes[role] is memory else 0 for role in (Role.WEIGHT, Role.CACHE, Role.ACTIVATION)),
        )
        for memory in dict.fromkeys(homes.values())
    )


def _powers(chips: int) -> Iterator[int]:
    return itertools.takewhile(chips.__gt__, (2**n for n in itertools.count(1)))


def _cuts(calls: Sequence[Call], stages: int) -> list[int]:
    """Each is where the fewest bits are live, among the places that part the weights and caches about evenly."""
    lasting, live = [0] * (len(calls) + 1), [0] * (len(calls) + 1)
    for first, last, stored in lifetimes(calls).values():
        lasting[first + 1] += stored.bits * (stored.role is not Role.ACTIVATION)
        if stored.role is not Role.WEIGHT:
            live[first + 1] += stored.bits
            live[last + 1] -= stored.bits
    lasting, live = list(itertools.accumulate(lasting)), list(itertools.accumulate(live))
    share, cuts = lasting[-1] / stages, [0]
    for stage in range(1, stages):
        misses = {x: abs(lasting[x] - stage * share) for x in range(cuts[-1] + 1, len(calls) - (stages - stage) + 1)}
        allowed = min(misses.values()) + SLACK * share
        cuts.append(min((x for x in misses if misses[x] <= allowed), key=lambda x: (live[x], misses[x])))
    return cuts[1:]
