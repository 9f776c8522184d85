"""An accelerator with the rules for its mappings. They are read together, since Timeloop's files mix the two."""

from dataclasses import replace
from typing import NamedTuple

from tilewright.errors import collected_notes
from tilewright.formats import timeloop
from tilewright.formats.constraints import Pins, load_rules
from tilewright.formats.hardware import Arch, load_hardware
from tilewright.hardware import Hardware, Schedule
from tilewright.mapping import Rules
from tilewright.plan.adapt import adapted
from tilewright.workload import Network


class Design(NamedTuple):
    network: Network  # adapted to the hardware, with the notes of the other two files' readers
    hardware: Hardware
    rules: Rules


def load_design(
    network: Network, arch: Arch, pins: Pins, whole: bool = False, schedule: Schedule | None = None
) -> Design:
    """With `whole`, a mapping of Timeloop's must leave nothing open."""
    with collected_notes() as notes:
        theirs, their_pins = timeloop.specification(arch), timeloop.specification(pins)
        if theirs or their_pins:
            from tilewright.formats.timeloop.design import read_design

            pinned_by_us = pins is not None and not their_pins
            hardware, rules = read_design(theirs or load_hardware(arch), their_pins, network, whole, pinned_by_us)
            network = adapted(network, hardware, schedule)
            rules = load_rules(pins, network, hardware) if pinned_by_us else rules
        else:
            hardware = load_hardware(arch)
            network = adapted(network, hardware, schedule)
            rules = load_rules(pins, network, hardware)
    return Design(replace(network, notes=tuple(dict.fromkeys((*network.notes, *notes)))), hardware, rules)
