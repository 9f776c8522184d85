"""Layers written as text: `O[k,p] += W[c,k,r] * I[c,2*p+r]`."""

import re
from collections.abc import Mapping, Sequence

from tilewright.errors import UserError
from tilewright.workload.body import COPY, PRODUCT, Expr
from tilewright.workload.layer import Index, Layer, Operand

_TENSOR = r"(\w+)((?:\[[^\[\]]*\])+)"
_EINSUM = re.compile(rf"{_TENSOR}(\+=|max=|=){_TENSOR}(?:([*+]){_TENSOR})?")
_TERM = re.compile(
    r"(?P<sign>[+-]?)(?:(?:(?P<before>\d+)\*?)?(?P<loop>[^\W\d]\w*)(?:\*(?P<after>\d+))?|(?P<shift>\d+))"
)
_MAX_INDEX = 2**60  # the search adds a few such numbers in 64 bits
_BODIES = {"*": PRODUCT, "+": Expr("add", ("W", "I")), None: COPY}


def parse_einsum(
    text: str,
    sizes: Mapping[str, int],
    name: str = "einsum",
    extents: Mapping[str, Sequence[int]] | None = None,
    sizes_key: str = "",
) -> Layer:
    """Read an einsum whose loops have the given sizes. Loop names are folded to upper case.

    Inputs called W and I keep their parts; otherwise the first is I and the second W.
    A negative constant in an index, as in `p + r - 1`, pads both ends by that much,
    unless `extents` gives the shape of that operand. `sizes_key` is where a file gives the sizes, for messages.
    """
    match = _EINSUM.fullmatch("".join(text.split()))
    if not match:
        raise UserError(f'Cannot read the einsum "{text}". Write it like "O[m,k] += I[m,c] * W[c,k]".')
    output, output_indices, assign, first, first_indices, operator, second, second_indices = match.groups()
    bound: dict[str, int] = {}
    for loop, size in sizes.items():
        if (first_size := bound.setdefault(loop.upper(), size)) != size:
            raise UserError(
                f"The size {loop.upper()} is given as {first_size} and as {size}, in either case. Keep one."
            )
    swapped = second is not None and (first.upper() == "W" or second.upper() == "I")
    written = [("O", output, output_indices), ("W" if swapped else "I", first, first_indices)]
    if second:
        written.append(("I" if swapped else "W", second, second_indices))
    parsed = [[index_terms(index) for index in re.findall(r"[^\[\],]+", indices)] for _, _, indices in written]
    loops = list(dict.fromkeys(loop for indices in parsed for terms, _ in indices for loop in terms))
    _check_sizes(loops, bound, sizes_key)
    extents = extents or {}
    if unknown := extents.keys() - {part for part, _, _ in written}:
        raise UserError(f"The einsum has no operand {min(unknown)}. Remove its extents.")
    operands = [
        _operand(part, tensor, [default_index(*index, bound) for index in indices], extents.get(part))
        for (part, tensor, _), indices in zip(written, parsed, strict=True)
    ]
    return Layer(
        name,
        tuple((loop, bound[loop]) for loop in loops),
        tuple(operands[1:]),
        operands[0],
        body=_BODIES[operator],
        reduce="max" if assign == "max=" else "sum",
    )


def index_terms(index: str) -> tuple[dict[str, int], int]:
    """The factor of each loop in an index, and its constant."""
    factors: dict[str, int] = {}
    offset = 0
    for text in re.split(r"(?<=.)(?=[+-])", index):
        term = _TERM.fullmatch(text)
        if not term:
            raise UserError(f'Cannot read the index "{index}". Write a sum of loops and numbers, like "2*p + r - 1".')
        sign = -1 if term["sign"] == "-" else 1
        if term["shift"]:
            offset += sign * int(term["shift"])
        else:
            loop = term["loop"].upper()
            factors[loop] = factors.get(loop, 0) + sign * int(term["before"] or 1) * int(term["after"] or 1)
    return factors, offset


def _check_sizes(loops: list[str], sizes: dict[str, int], key: str) -> None:
    if missing := [loop.lower() for loop in loops if loop not in sizes]:
        fix = f"Add each to {key}" if key else f"Give each one, like --size {','.join(f'{x}=64' for x in missing)}"
        raise UserError(f"The einsum has no size for {', '.join(missing)}. {fix}.")
    if unknown := [loop.lower() for loop in sizes if loop not in loops]:
        raise UserError(f"The einsum has no loop {', '.join(unknown)}. Its loops are {', '.join(loops).lower()}.")


def default_index(factors: Mapping[str, int], offset: int, sizes: Mapping[str, int]) -> Index:
    """An index into a dimension that is just long enough, less a padding of `-offset` at each end."""
    span = 1 + sum(factor * (sizes[loop] - 1) for loop, factor in factors.items())
    return Index(tuple(factors.items()), span + offset + min(offset, 0), offset)


def _operand(part: str, tensor: str, indices: list[Index], extents: Sequence[int] | None) -> Operand:
    if extents is not None:
        if len(extents) != len(indices):
            raise UserError(f"{part} has {len(indices)} indices and {len(extents)} extents. Give one each.")
        indices = [index._replace(extent=extent) for index, extent in zip(indices, extents, strict=True)]
    for index in indices:
        if max(index.extent, abs(index.offset), *(stride for _, stride in index.terms)) > _MAX_INDEX:
            raise UserError(f"The index {index} runs past the limit of 2^60. Use smaller sizes or factors.")
        if index.offset < 0 and index.extent < 1:
            raise UserError(f"The index {index} reaches only padding. Make its loops longer or its constant smaller.")
    return Operand(part, tuple(indices), tensor)
