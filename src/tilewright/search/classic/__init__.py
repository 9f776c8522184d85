"""The four classic strategies, which price mappings one by one. docs/strategies.md explains them."""

from tilewright.search.classic.strategies import CLASSIC, LongSearchWarning
from tilewright.search.classic.walker import prepare

__all__ = ["CLASSIC", "LongSearchWarning", "prepare"]
