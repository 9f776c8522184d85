"""Several chips: a network becomes the network of one of them, with collectives, and is planned as any other."""

from tilewright.chips.planning import on_one_chip, plan_chips

__all__ = ["on_one_chip", "plan_chips"]
