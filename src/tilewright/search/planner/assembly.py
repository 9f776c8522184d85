"""The plan that a path stands for. An edge was worked out for the first of the repeated blocks that share it."""

from dataclasses import replace

from tilewright.plan import Group, Leaf, Plan
from tilewright.plan.pieces import SEPARATOR
from tilewright.plan.stages import grouped
from tilewright.plan.uses import Uses
from tilewright.search.planner.edges import Alone, Fused
from tilewright.search.planner.graph import Graph
from tilewright.search.planner.search import Route


def assembled(uses: Uses, graph: Graph, route: Route) -> Plan:
    leaves, fused, resident = list[Leaf](), list[Group](), dict[str, str]()
    for step, outcome in route.steps:
        edge = graph.edges[step.edge]
        resident.update(step.resident)
        own = [leaf._replace(layer=uses.layers[place]) for place, leaf in zip(step.places, outcome.leaves, strict=True)]
        if isinstance(edge, Alone):
            own = [leaf._replace(mapping=replace(leaf.mapping, residence=edge.residence)) for leaf in own]
        elif isinstance(edge, Fused) and step.span and outcome.group:
            names = dict(zip(edge.span.tensors, step.span.tensors, strict=True))
            fused.append(_moved(outcome.group, step.places.start - edge.span.places.start, names))
        leaves += own
    return Plan(uses.network, uses.hardware, tuple(leaves), grouped(uses, fused, resident))


def _moved(group: Group, shift: int, names: dict[str, str]) -> Group:
    def renamed(name: str) -> str:
        tensor, _, part = name.rpartition(SEPARATOR)
        return names.get(name) or names[tensor] + SEPARATOR + part

    members = (_moved(x, shift, names) if isinstance(x, Group) else x + shift for x in group.members)
    return Group(tuple(members), tuple(x._replace(tensor=renamed(x.tensor)) for x in group.kept), group.loop)
