"""Where to compute: an array of MAC units under a hierarchy of memories."""

from tilewright.hardware.accelerator import COUNTINGS, Axis, Counting, Flow, Hardware, Memory, Port, Unroll

__all__ = ["COUNTINGS", "Axis", "Counting", "Flow", "Hardware", "Memory", "Port", "Unroll"]
