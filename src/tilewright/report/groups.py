"""What a plan keeps on the chip: its fused groups with their loop nests, and the tensors that stay whole."""

from collections.abc import Iterator

from tilewright.plan import Group, Plan
from tilewright.plan.pieces import SEPARATOR
from tilewright.plan.traffic import least_offchip_bits
from tilewright.plan.tree import SharedLoop
from tilewright.report.tables import Table, plain, table
from tilewright.units import format_size

_MOST_SHOWN = 3


def fused_groups(plan: Plan) -> list[Group]:
    return [inner for group in plan.groups for inner in group.fused()]


def tables(plan: Plan) -> Iterator[Table]:
    if rows := [_row(plan, group) for group in fused_groups(plan)]:
        yield table(("Fused", "Layers", "Shared loops, from the outermost", "Buffers"), rows, align="lllr")
    if whole := list(_whole_tensors(plan)):
        yield table(("Stays on chip", "Memory", "Size", "Written by", "Read by"), whole, align="llrll")


def summary(plan: Plan) -> Iterator[str]:
    """In place of the tables."""
    alike: dict[object, list[Group]] = {}
    for group in fused_groups(plan):
        alike.setdefault(tuple(plan.layers[place].mapped.loops for place in group.places), []).append(group)
    ranked = sorted(alike.values(), key=lambda own: -sum(plan.layers[x].cost.cycles for y in own for x in y.places))
    for own in sorted(ranked[:_MOST_SHOWN], key=lambda own: own[0].places.start):
        _, names, loops, size = _row(plan, own[0])
        yield f"Fused: {names}{f' and {len(own) - 1:,} alike' * (len(own) > 1)}, in tiles of {loops}, with {size}."
    if rest := sum(map(len, ranked[_MOST_SHOWN:])):
        yield f"Fused too: {rest:,} other group{'s' * (rest > 1)}."
    if whole := [kept for group in plan.groups if not group.loop for kept in group.kept]:
        count, largest = f"{len(whole):,} tensor{'s' * (len(whole) > 1)}", format_size(max(x.bits for x in whole))
        yield f"Whole on the chip: {count} of up to {largest}, in {', '.join(dict.fromkeys(x.memory for x in whole))}."


def traffic(plan: Plan) -> str:
    """A plan for several chips has the network of one, whose least traffic says nothing about them all."""
    moved = f"Off chip: {format_size(round(plan.offchip_bits))}"
    if plan.hardware.chips > 1 or not (least := least_offchip_bits(plan)):
        return f"{moved}."
    return f"{moved}, {plan.offchip_bits / least:.3g} times the {format_size(least)} of weights, inputs and results."


def loop_nest(plan: Plan, group: Group) -> str:
    """A fused group as loops, each with the buffers that last through it.

    # sram holds B: 32 B
    for p in range(0, 64, 2):  # line buffers
      first   P 2, K 8, C 8, R 3
      second  P 2, K 8, C 8, R 3
    """
    width = max(len(plan.layers[place].layer.name) for place in group.places)
    return "\n".join(map(plain, _lines(plan, group, width)))


def _lines(plan: Plan, group: Group, width: int) -> Iterator[str]:
    assert group.loop is not None
    for tensor, memory, bits in group.kept:
        name = tensor if tensor in plan.network.tensors else tensor.replace(SEPARATOR, ", running ")
        yield f"# {memory} holds {format_size(bits)} of {name}"
    (loop, extent, inner), tile, recomputed, overlapped = group.loop
    remarks = ["overlaps are computed again"] * recomputed + ["double-buffered"] * overlapped
    yield f"for {loop.lower()} in range(0, {extent * inner}, {tile * inner}):" + f"  # {', '.join(remarks)}" * bool(
        remarks
    )
    for member in group.members:
        if isinstance(member, Group):
            yield from ("  " + line for line in _lines(plan, member, width))
        else:
            leaf = plan.layers[member]
            sizes = ", ".join(f"{name} {size:,}" for name, size in leaf.mapped.loops if size > 1)
            parts = f"  # with {', '.join(part for part, _ in leaf.parts)}" * bool(leaf.parts)
            yield f"  {leaf.layer.name:{width}}  {sizes}{parts}"


def _row(plan: Plan, group: Group) -> tuple[str, ...]:
    first, last = (group.places[end] for end in (0, -1))
    loops = ", ".join(_brief(inner.loop) for inner in group.nested() if inner.loop)
    bits = sum(kept.bits for inner in group.nested() for kept in inner.kept)
    names = f"{plan.layers[first].layer.name} to {plan.layers[last].layer.name}"
    return f"{first + 1}-{last + 1}", names, loops, format_size(bits)


def _brief(loop: SharedLoop) -> str:
    return f"{loop.split.loop} {loop.tile:,} of {loop.split.extent:,}" + " (recomputed)" * loop.recomputed


def _whole_tensors(plan: Plan) -> Iterator[tuple[str, ...]]:
    for group in (x for x in plan.groups if not x.loop):
        users: dict[tuple[str, bool], list[str]] = {}
        for place in group.places:
            for name, operand in plan.layers[place].layer.operands.items():
                users.setdefault((operand.tensor, name == "O"), []).append(str(place + 1))
        for tensor, memory, bits in group.kept:
            yield tensor, memory, format_size(bits), *(", ".join(users[tensor, writes]) for writes in (True, False))
