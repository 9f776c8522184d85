"""SCALE-Sim's configuration files as hardware."""

import configparser
import difflib
import re
from dataclasses import replace
from itertools import compress

from tilewright.errors import UserError, listing, located, note
from tilewright.hardware import Axis, Flow, Hardware, Memory, Port, Schedule, Unroll
from tilewright.hardware.technology import MOST_SRAM_BITS, mac_costs, memory_costs
from tilewright.hardware.validity import flows_of
from tilewright.hardware.zeros import Encoding, Zeros
from tilewright.precision import Precision
from tilewright.units import format_size, parse_count
from tilewright.workload import LoopKind

UNLIMITED_RATE = 2.0**60  # accesses a cycle; unlike infinity it can be saved as JSON
_SECTION = "architecture_presets"
# The operand that stays in the cells, and the kinds of loop on the rows and on the columns.
_DATAFLOWS = {
    "ws": ("W", LoopKind.REDUCTION, LoopKind.FILTERS),
    "is": ("I", LoopKind.REDUCTION, LoopKind.POSITIONS),
    "os": ("O", LoopKind.POSITIONS, LoopKind.FILTERS),
}
_SLIP = 0.93  # the likeness of a key with a letter wrong; IfmapSramSzkB and OfmapSramSzkB have 0.92
_BUFFERS = {"W": "filter", "I": "ifmap", "O": "ofmap"}
_NOT_MODELLED = ("MemoryBanks", "UseRamulatorTrace", "IfmapCustomLayout", "FilterCustomLayout")
_BITS = Precision(W=8, I=8, O=8, partial=32)
# SCALE-Sim has no energies. These are at 45 nm: Horowitz's DDR3 access of 64 bits, and Aladdin's register bit.
_NODE_NM, _DRAM_PJ_PER_BIT, _REGISTER_PJ_PER_BIT = 45, 1300 / 64, 0.009


def recognises(text: str) -> bool:
    return any(line.strip().lower().startswith(f"[{_SECTION}]") for line in text.splitlines())


def read(text: str, name: str) -> Hardware:
    """The array drains between tiles, and only `InterfaceBandwidth: USER` limits the DRAM."""
    settings = _Settings(text)
    rows, columns = settings.count("ArrayHeight"), settings.count("ArrayWidth")
    stationary, on_rows, on_columns = _DATAFLOWS[settings.choice("Dataflow", list(_DATAFLOWS))]
    axes = (Axis("rows", rows, True, (Unroll(on_rows),)), Axis("columns", columns, True, (Unroll(on_columns),)))
    edges = {"W": rows if stationary == "I" else columns, "I": columns if stationary == "I" else rows}
    edges["O"] = rows * columns if stationary == "O" else columns
    words = {operand: 1024 * settings.count(settings.size_key(kind)) for operand, kind in _BUFFERS.items()}
    buffers = [_buffer(operand, words[operand], rows * columns, edges[operand]) for operand in _BUFFERS]
    _note_assumptions(settings, buffers, [words[operand] < 2 * rows * columns for operand in _BUFFERS])
    mac_pj, mac_area_mm2, _ = mac_costs(_BITS, _NODE_NM)
    hardware = Hardware(
        settings.get("run_name", name) or name,
        axes,
        (_cells(stationary), *buffers, _dram(settings)),
        mac_pj,
        mac_area_mm2,
        _BITS,
        hop_pj_per_bit=_REGISTER_PJ_PER_BIT,
        schedule=Schedule.LAYERWISE,
    )
    sparse = settings.choice("SparsitySupport", ["false", "true"], "false") == "true"
    return _skipping_weights(hardware, settings) if sparse else hardware


def _skipping_weights(hardware: Hardware, settings: "_Settings") -> Hardware:
    """The filters' zeros are left out of every memory, and take neither a cell nor a cycle."""
    note(
        "With SparsitySupport, filters are stored with a bitmask, which for 2:4 is as large as blocked ELLPACK. "
        "Inputs and sums are counted as for dense filters."
    )
    if settings.has("OptimizedMapping"):
        note("OptimizedMapping draws a random ratio for each row in SCALE-Sim. Here the topology's ratios hold.")

    def sparse(memory: Memory) -> Memory:
        if "W" in memory.operands:
            return replace(memory, formats=(("W", Encoding("bitmask")),))
        # What streams through the array keeps up with it, however many steps are skipped.
        streams = memory is hardware.levels(memory.operands[0])[0]
        fed = {port for port in memory.ports if streams and all(flow < Flow.READ_UP for _, flow in port.carries)}
        return replace(memory, ports=tuple(x._replace(rate=UNLIMITED_RATE) if x in fed else x for x in memory.ports))

    return replace(hardware, memories=tuple(map(sparse, hardware.memories)), zeros=Zeros(skips=("W",)))


class _Settings:
    """Keys are unique across SCALE-Sim's sections, and their case does not matter."""

    def __init__(self, text: str) -> None:
        parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
        try:
            parser.read_string("\n".join(line.strip() for line in text.splitlines()))
        except configparser.Error as error:
            reason = " ".join(error.message.split()).replace("'<string>'", "the file")[:200]
            raise UserError(f"this is not a SCALE-Sim configuration ({reason}). Correct that line.") from error
        self._values: dict[str, set[str]] = {}
        for section in parser.values():
            for key, value in section.items():
                self._values.setdefault(key, set()).add(value)

    def get(self, key: str, default: str | None = None) -> str:
        if key.lower() not in self._values:
            # Unknown keys are passed over, since each version of SCALE-Sim has others. A slip of the pen is not.
            if slips := difflib.get_close_matches(key.lower(), self._values, n=1, cutoff=_SLIP):
                raise UserError(f"the key {slips[0]} is unknown. Did you mean {key}?")
            if default is None:
                raise UserError(f"{key} is missing. Add it under [{_SECTION}].")
            return default
        value, *others = self._values[key.lower()]
        if others:
            raise UserError(f"{key} has different values in two sections. Keep one.")
        return value.strip("\"'")

    def size_key(self, kind: str) -> str:
        """Version 1 leaves out the unit."""
        key = f"{kind.title()}SramSz"
        if key.lower() in self._values and f"{key}kB".lower() in self._values:
            raise UserError(f"{key} and {key}kB both give a size. Keep one.")
        return key if key.lower() in self._values else f"{key}kB"

    def has(self, key: str) -> bool:
        """Whether a switch is on, or a count above 1."""
        return not self._values.get(key.lower(), set()).issubset({"False", "false", "0", "1"})

    def count(self, key: str, default: int | None = None) -> int:
        text = self.get(key, None if default is None else str(default))
        with located(key):
            # A list of bandwidths, or a range of version 1. In 1,024 the comma marks thousands.
            first, _, rest = text.partition(",")
            count = parse_count(text if re.fullmatch(r"0\d\d", rest) else first)
        if rest.strip():
            note(f"{key} lists {text[:40]}. As in SCALE-Sim, only {count} is used.")
        if not 1 <= count < 2**32:
            raise UserError(f"{key} is {count}. Give a number from 1 to {2**32 - 1:,}.")
        return count

    def choice(self, key: str, choices: list[str], default: str | None = None) -> str:
        if (value := self.get(key, default).lower()) not in choices:
            raise UserError(f'{key} is "{value[:40]}". Choose from {", ".join(choices)}.')
        return value


def _note_assumptions(settings: _Settings, buffers: list[Memory], grown: list[bool]) -> None:
    note(
        f"SCALE-Sim's files give no energies, so they are estimated at {_NODE_NM} nm. Sizes count words, "
        f"and those of the ofmap SRAM are sums of {_BITS.partial} bit."
    )
    if sizes := [f"{x.name} {format_size(x.size_bits or 0)}" for x in compress(buffers, grown)]:
        note(f"SCALE-Sim fills the array whatever the SRAMs' sizes, so they grow to two tiles: {listing(sizes)}.")
    if unused := [key for key in _NOT_MODELLED if settings.has(key)]:
        note(f"Not modelled: {listing(unused)}.")


def _ports(operand: str, bits: int, rates: tuple[float, float] = (1, 1)) -> tuple[Port, ...]:
    """A port for each flow. `rates` are those towards the array and towards the DRAM."""
    return tuple(
        Port(f"{operand}_{flow.name.lower()}", bits, 8, frozenset({(operand, flow)}), rates[flow >= 2])
        for flow in flows_of(operand)
    )


def _cells(operand: str) -> Memory:
    """A tile shifts in while the array waits. Finished sums leave as the next tile starts."""
    bits, buffers = (_BITS.partial, 2) if operand == "O" else (_BITS.of(operand), 1)
    energy_pj = bits * _REGISTER_PJ_PER_BIT
    cells = Memory("cells", bits * buffers, (operand,), (), _ports(operand, bits), energy_pj, energy_pj)
    return replace(cells, buffers=buffers, whole_tiles=operand != "O", folds=True)


def _buffer(operand: str, words: int, tile: int, edge: int) -> Memory:
    """Sizes count words, as in SCALE-Sim, which also fills the array whatever they are: two tiles always fit."""
    word_bits = _BITS.partial if operand == "O" else _BITS.of(operand)
    size_bits = max(words, 2 * tile) * word_bits
    read_pj, write_pj, area_mm2, _ = memory_costs(min(size_bits, MOST_SRAM_BITS), 64, _NODE_NM)
    width = edge * word_bits
    ports = _ports(operand, width, (1, UNLIMITED_RATE))
    name = f"{_BUFFERS[operand]}_sram"
    return Memory(
        name, size_bits, (operand,), ("rows", "columns"), ports, read_pj * width / 64, write_pj * width / 64, area_mm2
    )


def _dram(settings: _Settings) -> Memory:
    """SCALE-Sim 3 takes the inputs' and the filters' words a cycle from its layout section, if there is one."""
    rates = dict.fromkeys("WIO", UNLIMITED_RATE)
    if settings.choice("InterfaceBandwidth", ["calc", "user"], "calc") == "user":
        rates["O"] = words = settings.count("Bandwidth")
        rates |= {x: settings.count(f"{_BUFFERS[x].title()}SRAMBankBandwidth", words) for x in "WI"}
    ports = tuple(port for operand, rate in rates.items() for port in _ports(operand, 8, (rate, rate)))
    return Memory("dram", None, tuple(rates), ("rows", "columns"), ports, 8 * _DRAM_PJ_PER_BIT, 8 * _DRAM_PJ_PER_BIT)
