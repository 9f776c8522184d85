"""The executor: runs a mapping on real values, and counts and times every transfer that it makes."""

from tilewright.execute.records import Execution, LevelTraffic, PortActivity
from tilewright.execute.run import Executor, execute

__all__ = ["Execution", "Executor", "LevelTraffic", "PortActivity", "execute"]
