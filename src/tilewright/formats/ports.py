"""What a port carries, as hardware files write it: `W`, `read`, `I write`, `O read_up`."""

from tilewright.errors import UserError
from tilewright.hardware import Flow
from tilewright.hardware.validity import flows_of

Carried = frozenset[tuple[str, Flow]]

# The ports of a memory that lists none: each one's name and what it carries.
LAYOUTS = {"separate": {"read": "read", "write": "write"}, "shared": {"port": "all"}}

_GROUPS = {
    "all": tuple(Flow),
    "read": tuple(flow for flow in Flow if flow.reads),
    "write": tuple(flow for flow in Flow if not flow.reads),
}
_FLOWS = {flow.name.lower(): flow for flow in Flow}


def parse_carried(text: str, operands: tuple[str, ...]) -> Carried:
    """An operand, a direction, or both. Whichever is left out means all."""
    words = text.split()
    chosen = (words.pop(0).upper(),) if words and words[0].upper() in operands else operands
    way = " ".join(words) or "all"
    if way in _GROUPS:
        return frozenset((x, flow) for x in chosen for flow in flows_of(x) if flow in _GROUPS[way])
    if way in _FLOWS:
        return frozenset((x, _FLOWS[way]) for x in chosen)
    raise UserError(
        f'a port cannot carry "{text}". Write an operand of this memory ({", ".join(operands)}), '
        f"a direction ({', '.join([*_GROUPS, *_FLOWS])}), or both, like `O read`."
    )


def format_carried(carried: Carried, operands: tuple[str, ...]) -> list[str]:
    """The fewest entries that say it, taking the widest first."""
    narrow = [f"{operand} {way}".removesuffix(" all") for operand in operands for way in (*_GROUPS, *_FLOWS)]
    entries, left = [], set(carried)
    for entry in (*_GROUPS, *narrow):
        covered = parse_carried(entry, operands)
        if covered and covered <= left:
            entries.append(entry)
            left -= covered
    return entries
