"""How many of an operand's elements are not zero, and how they lie."""

import re
from typing import NamedTuple

from tilewright.errors import UserError

MAX_GROUP = 1024
_FORMS = "Give the share of non-zeros, from 0 to 1, or a pattern like 2:4."


class Density(NamedTuple):
    """The share of non-zeros. They lie at random, unless they are `even` or follow a pattern.

    A pattern N:M has N in each `group` of M along the reduction. If they are even, every tile has its share.
    """

    share: float = 1.0
    group: int = 0
    even: bool = False
    measured: bool = False  # seen in the values, and not asked for

    @property
    def sparse(self) -> bool:
        return self.share < 1

    @property
    def kept(self) -> int:
        """The N of N:M."""
        return round(self.share * self.group)

    @property
    def random(self) -> bool:
        return self.sparse and not self.group and not self.even

    def along(self, length: int) -> int:
        """A pattern's non-zeros in so many elements. A short last group keeps up to N as well."""
        return length // self.group * self.kept + min(length % self.group, self.kept)

    def __str__(self) -> str:
        return f"{self.kept}:{self.group}" if self.group else f"{self.share:.12g}{' even' * self.even}"


class Sparsity(NamedTuple):
    """The densities of a layer's operands. None leaves one to someone else, and in the end means dense."""

    W: Density | None = None
    I: Density | None = None  # noqa: E741
    O: Density | None = None  # noqa: E741

    def of(self, operand: str) -> Density:
        return self[self._fields.index(operand)] or Density()

    def over(self, default: "Sparsity") -> "Sparsity":
        """These densities, with the open ones taken from `default`. Those of 1 are then left out."""
        chosen = (own or other for own, other in zip(self, default, strict=True))
        return Sparsity(*(x if x and x.sparse else None for x in chosen))

    def written(self) -> dict[str, str]:
        return {operand: str(density) for operand, density in self._asdict().items() if density}

    def __str__(self) -> str:
        return ",".join(f"{operand}={density}" for operand, density in self.written().items())


def pattern(kept: int, group: int) -> Density:
    if not 1 <= kept <= group <= MAX_GROUP:
        turned = f", such as {group}:{kept}" if 1 <= group < kept <= MAX_GROUP else ""
        raise UserError(
            f"the pattern {kept}:{group} is impossible. N:M keeps N of every M elements, "
            f"so give N from 1 to M, and M up to {MAX_GROUP:,}{turned}."
        )
    return Density(kept / group, group)


def parse_density(text: object) -> Density:
    """`0.25`, `25%`, `2:4` or `0.25 even`."""
    if isinstance(text, Density):
        return pattern(text.kept, text.group) if text.group else text._replace(share=parse_density(text.share).share)
    written = str(text).strip()
    if ratio := re.fullmatch(r"([0-9]{1,9})\s*:\s*([0-9]{1,9})", written):
        return pattern(int(ratio[1]), int(ratio[2]))
    match = re.fullmatch(r"([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?)\s*(%?)\s*(even)?", written.lower())
    if not match:
        raise UserError(f'cannot read the density "{written[:40]}". {_FORMS}')
    share = float(match[1]) / (100 if match[2] else 1)
    if not 0 <= share <= 1:
        meant = f" For {share:g}%, write {share / 100:g}." if 1 < share <= 100 and not match[2] else ""
        raise UserError(f"the density {written} is outside 0 to 1. {_FORMS}{meant}")
    return Density(abs(share), even=bool(match[3]))
