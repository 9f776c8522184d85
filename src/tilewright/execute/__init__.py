"""The executor: runs a mapping on real values, and counts and times every transfer that it makes."""

from tilewright.execute.records import Execution, LevelTraffic, PortActivity
from tilewright.execute.run import execute

__all__ = ["Execution", "LevelTraffic", "PortActivity", "execute"]
