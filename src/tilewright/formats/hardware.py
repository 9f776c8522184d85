"""Hardware files: ours, read and written, and the way in for other tools'."""

from tilewright.errors import UserError, located
from tilewright.formats import hardware_costs as costs
from tilewright.formats import presets, scalesim_config, timeloop, zigzag_hardware
from tilewright.formats.documents import Source, joined_parts, load_yaml, parse_yaml, read_text
from tilewright.formats.foreign import refuse_foreign
from tilewright.formats.hardware_links import link_to_dict, narrow_to_dict
from tilewright.formats.hardware_macro import checked_peak, with_macro_entry
from tilewright.formats.hardware_schema import HARDWARE_FORMAT, HardwareFile, MemoryEntry, PortEntry, VectorUnitEntry
from tilewright.formats.hardware_zeros import mac_zeros_to_dict, memory_zeros_to_dict
from tilewright.formats.notation import format_loop
from tilewright.formats.ports import LAYOUTS, format_carried, parse_carried
from tilewright.formats.validation import validate
from tilewright.hardware import COUNTINGS, Axis, Counting, Hardware, Memory, Port, Schedule, VectorUnit
from tilewright.hardware.in_memory import with_macro
from tilewright.hardware.macro import NODE_NM
from tilewright.hardware.validity import check_hardware
from tilewright.hardware.zeros import CONFIDENCE
from tilewright.precision import Precision
from tilewright.units import format_energy, format_frequency, format_power, format_size

Arch = Source | Hardware | dict[str, object]


def load_hardware(arch: Arch) -> Hardware:
    """An accelerator from a built-in's name, a file, a file's content as a dict, or the value itself."""
    if isinstance(arch, Hardware):
        with located(arch.name):
            check_hardware(arch)
        return arch
    if specification := timeloop.specification(arch):
        from tilewright.formats.timeloop.design import read_design

        return read_design(specification)[0]
    if isinstance(arch, dict):
        return hardware_from_dict(arch)
    first, *others = joined_parts(arch)
    path = presets.find(first if others else arch, "accelerators")
    text = read_text(path)
    refuse_foreign(text, path)
    if scalesim_config.recognises(text) and not others:
        with located(path):
            return load_hardware(scalesim_config.read(text, path.stem))
    # ZigZag's own files repeat keys, and it takes the last.
    data = parse_yaml(text, path, may_repeat_keys=zigzag_hardware.recognises)
    if not others:
        return hardware_from_dict(data, path, path.stem)
    if not zigzag_hardware.recognises(data):
        raise UserError(
            f"{arch} joins files by commas, as only Timeloop's and Stream's can be. Repeat --arch to compare."
        )
    return load_hardware(
        zigzag_hardware.read(data, path, [(load_yaml(x, zigzag_hardware.recognises), x) for x in others])
    )


def hardware_from_dict(data: object, source: Source = "the hardware", name: str = "accelerator") -> Hardware:
    """`name` is for a description that gives none."""
    if zigzag_hardware.recognises(data):
        hardware = zigzag_hardware.read(data, source)
    else:
        file = validate(HardwareFile, data, source)
        with located(source):
            hardware = _hardware(file, name)
    with located(source):
        check_hardware(hardware)
    return hardware


def _hardware(file: HardwareFile, name: str) -> Hardware:
    widths = file.bits
    bits = Precision(widths.W, widths.I, widths.O, widths.partial or max(widths.W + widths.I, widths.O))
    file = _following_macro(file, bits)
    mac_pj, mac_area_mm2, mac_leakage_mw = costs.read_mac(file, bits)
    memories = []
    for entry in file.memories:
        with located(f"memory {entry.name}"):
            memories.append(_memory(entry, file))
    hardware = Hardware(
        name=file.name or name,
        axes=tuple(
            Axis(x.name, x.size, x.systolic, None if x.dataflow is None else tuple(x.dataflow), x.multicast)
            for x in file.array
        ),
        memories=tuple(memories),
        mac_pj=mac_pj,
        mac_area_mm2=mac_area_mm2,
        bits=bits,
        number_format=file.number_format,
        hop_pj_per_bit=file.hop_energy_per_bit,
        clock_hz=file.clock,
        counting=COUNTINGS[file.counting] if isinstance(file.counting, str) else Counting(**dict(file.counting)),
        mac_cycles=file.mac.cycles,
        startup_cycles=file.startup.cycles(file.clock) if file.startup else 0,
        schedule=Schedule(file.schedule),
        vector_units=tuple(_vector_unit(entry, file, bits) for entry in file.vector_units),
        narrow=tuple(entry.narrow for entry in file.mac.narrow),
        fusion=file.fusion,
        links=tuple(entry.link(file.clock) for entry in file.links),
        chips=file.chips,
        node_nm=file.node,
        mac_leakage_mw=mac_leakage_mw,
        rest_leakage_mw=file.leakage,
        zeros=file.mac.zeros,
        confidence=file.confidence,
    )
    return with_macro(hardware, file.macro.macro) if file.macro else hardware


def _following_macro(file: HardwareFile, bits: Precision) -> HardwareFile:
    """The file with the clock and the MAC's costs that its macro gives."""
    if not file.macro:
        return file
    if given := sorted(file.mac.model_fields_set & {"energy", "area", "cycles"}):
        raise UserError(f"the MAC's {given[0]} follows from the macro. Remove it from mac.")
    if file.node not in (None, NODE_NM):
        raise UserError(f"the macro's model is fitted to {NODE_NM} nm, and the node is {file.node:g} nm. Change it.")
    peak = checked_peak(file.macro.macro, {axis.name: axis.size for axis in file.array}, bits, file.clock)
    mac = file.mac.model_copy(update={"energy": peak.mac_pj, "area": peak.mac_area_mm2})
    return file.model_copy(update={"clock": peak.clock_hz, "mac": mac})


def _vector_unit(entry: VectorUnitEntry, file: HardwareFile, bits: Precision) -> VectorUnit:
    with located(f"vector unit {entry.name}"):
        bits_per_cycle = entry.bandwidth.bits_per_cycle(file.clock) if entry.bandwidth else None
        unit = VectorUnit(entry.name, entry.lanes, entry.memory, (), bits_per_cycle=bits_per_cycle)
        return costs.priced_unit(unit, entry, bits, file.node)


def _memory(entry: MemoryEntry, file: HardwareFile) -> Memory:
    axes = [axis.name for axis in file.array]
    serves_all = [name.lower() for name in entry.serves if name not in axes] == ["all"] and len(entry.serves) == 1
    ports = tuple(_port(port, entry, file.clock) for port in _port_entries(entry))
    memory = Memory(
        name=entry.name,
        size_bits=entry.size,
        operands=tuple(entry.operands),
        serves=tuple(axes if serves_all else entry.serves),
        ports=ports,
        read_pj=0.0,
        write_pj=0.0,
        banks=entry.banks,
        bypass=tuple(entry.bypass),
        buffers=entry.buffers,
        window=entry.window,
        whole_tiles=entry.whole_tiles,
        folds=entry.folds,
        block=entry.block,
        cluster=entry.cluster,
        latency_cycles=entry.latency.cycles(file.clock) if entry.latency else 0,
        **entry.zero_fields(),
    )
    return costs.priced_memory(memory, entry, entry.node or file.node)


def _port_entries(entry: MemoryEntry) -> list[PortEntry]:
    if isinstance(entry.ports, list):
        return entry.ports
    # A stated bandwidth is the memory's in all, which two ports would double.
    layout = entry.ports or ("shared" if entry.bandwidth else "separate")
    return [PortEntry(name=name, carries=[carried]) for name, carried in LAYOUTS[layout].items()]


def _port(port: PortEntry, memory: MemoryEntry, clock_hz: float | None) -> Port:
    """What a port leaves out, it takes from its memory."""
    width = port.width or memory.width
    if width is None:
        raise UserError("its width is missing. Give the size of one access, like `width: 64 bit`.")
    speed = port if port.bandwidth or port.rate else memory
    if speed.bandwidth and speed.rate:
        raise UserError("bandwidth and rate both give a port's speed. Keep one.")
    rate = speed.bandwidth.bits_per_cycle(clock_hz) / width if speed.bandwidth else speed.rate or 1.0
    carried = frozenset(way for text in port.carries for way in parse_carried(text, tuple(memory.operands)))
    efficiency = port.efficiency or memory.efficiency or 1.0
    return Port(port.name, width, port.word or memory.word or width, carried, rate, efficiency)


def hardware_to_dict(hardware: Hardware) -> dict[str, object]:
    """The content of a file that loads as exactly this accelerator. Defaults are left out."""
    counting = next((name for name, x in COUNTINGS.items() if x == hardware.counting), hardware.counting._asdict())
    written = _without_none(
        format=HARDWARE_FORMAT,
        name=hardware.name,
        clock=hardware.clock_hz and format_frequency(hardware.clock_hz, exact=True),
        node=costs.node_entry(hardware.node_nm),
        bits=hardware.bits._asdict(),
        number_format=None if hardware.number_format == "int" else hardware.number_format,
        counting=None if hardware.counting == Counting() else counting,
        mac=_without_none(
            **costs.mac_entries(hardware),
            cycles=None if hardware.mac_cycles == 1 else hardware.mac_cycles,
            narrow=[narrow_to_dict(narrow) for narrow in hardware.narrow] or None,
            **mac_zeros_to_dict(hardware.zeros),
        )
        or None,
        leakage=format_power(hardware.rest_leakage_mw, exact=True) if hardware.rest_leakage_mw else None,
        startup=_duration(hardware.startup_cycles),
        hop_energy_per_bit=format_energy(hardware.hop_pj_per_bit, exact=True) if hardware.hop_pj_per_bit else None,
        array=[_axis_to_dict(axis) for axis in hardware.axes],
        memories=[_memory_to_dict(memory, hardware) for memory in hardware.memories],
        vector_units=[_vector_unit_to_dict(unit, hardware) for unit in hardware.vector_units] or None,
        schedule=None if hardware.schedule is Schedule.FUSED else hardware.schedule.value,
        fusion=None if hardware.fusion == "any" else hardware.fusion,
        links=[link_to_dict(link) for link in hardware.links] or None,
        chips=None if hardware.chips == 1 else hardware.chips,
        confidence=None if hardware.confidence == CONFIDENCE else hardware.confidence,
    )
    return with_macro_entry(written, hardware)


def _vector_unit_to_dict(unit: VectorUnit, hardware: Hardware) -> dict[str, object]:
    return _without_none(
        name=unit.name,
        lanes=unit.lanes,
        memory=unit.memory,
        bandwidth=unit.bits_per_cycle and f"{unit.bits_per_cycle!r} bit/cycle",
        **costs.unit_entries(unit, hardware),
    )


def _axis_to_dict(axis: Axis) -> dict[str, object]:
    dataflow = None if axis.dataflow is None else [format_loop(unroll) for unroll in axis.dataflow]
    switches = _without_none(systolic=axis.systolic or None, multicast=None if axis.multicast else False)
    return _without_none(name=axis.name, size=axis.size, **switches, dataflow=dataflow)


def _memory_to_dict(memory: Memory, hardware: Hardware) -> dict[str, object]:
    return _without_none(
        name=memory.name,
        size="unlimited" if memory.size_bits is None else format_size(memory.size_bits, exact=True),
        operands=list(memory.operands),
        serves=list(memory.serves),
        **costs.memory_entries(memory, hardware),
        **_ports_to_dict(memory),
        bypass=list(memory.bypass) or None,
        buffers=memory.buffers,
        window=None if memory.window == "none" else memory.window,
        whole_tiles=memory.whole_tiles or None,
        folds=memory.folds or None,
        block=memory.block if memory.block > 1 else None,
        cluster=memory.cluster if memory.cluster > 1 else None,
        latency=_duration(memory.latency_cycles),
        **memory_zeros_to_dict(memory),
    )


def _ports_to_dict(memory: Memory) -> dict[str, object]:
    speeds = [
        _without_none(
            width=f"{port.width_bits} bit",
            word=None if port.word_bits == port.width_bits else f"{port.word_bits} bit",
            rate=None if port.rate == 1 else port.rate,
            efficiency=None if port.efficiency == 1 else port.efficiency,
        )
        for port in memory.ports
    ]
    carried = [(port.name, format_carried(port.carries, memory.operands)) for port in memory.ports]
    for name, layout in LAYOUTS.items():
        if carried == [(port, [way]) for port, way in layout.items()] and speeds[0] == speeds[-1]:
            return speeds[0] | _without_none(ports=None if name == "separate" else name)
    return {
        "ports": [{"name": name, "carries": ways, **speed} for (name, ways), speed in zip(carried, speeds, strict=True)]
    }


def _duration(cycles: int) -> str | None:
    return f"{cycles} cycles" if cycles else None


def _without_none(**entries: object) -> dict[str, object]:
    return {key: value for key, value in entries.items() if value is not None}
