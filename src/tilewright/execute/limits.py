"""The largest work that the executor takes on. It refuses more before it starts."""

from typing import NamedTuple

from tilewright.errors import UserError


class Limit(NamedTuple):
    what: str
    most: int
    fix: str

    def enforce(self, layer: str, count: int) -> None:
        if count > self.most:
            raise UserError(
                f"Layer {layer} is too large to execute: it has {count:,} {self.what} and the limit is "
                f"{self.most:,}. {self.fix}"
            )


_SHRINK = "Execute a smaller layer of the same shape, such as one with a batch of 1."

POINTS = Limit("points", 2**33, _SHRINK)
TERMS = Limit("points with a body other than a product, a sum or a copy", 2**25, _SHRINK)
STEPS = Limit("steps", 2**28, "Unroll more of it, or execute a smaller layer.")
INDEX_POINTS = Limit("points along one index", 2**23, _SHRINK)
ELEMENTS = Limit("elements in its tensors or buffers", 2**26, _SHRINK)
ADDRESSES = Limit("addresses in the transfers across one boundary", 2**26, "Use smaller tiles or a smaller layer.")
