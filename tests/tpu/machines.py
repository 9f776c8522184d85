"""Small systolic machines, and SCALE-Sim configurations."""

from dataclasses import replace

from tilewright.formats.hardware import load_hardware

KINDS = {"W": ("reduction", "filters"), "I": ("reduction", "positions"), "O": ("positions", "filters")}
PRODUCT = "O[m,k] += I[m,c] * W[c,k]"


def small(
    rows=4, columns=4, stays="W", arrays=1, shadow=True, folds=False, number="int", buffer=4096, sums=64, weights=2**20
):
    """`buffer` and `weights` are bytes, and `sums` the accumulators under each column."""
    bits, units = 8 if number == "int" else 16, max(rows, columns) * arrays

    def memory(name, size, operands, width, serves="all", **more):
        return {
            "name": name,
            "size": size,
            "operands": operands,
            "serves": serves,
            "width": width,
            "energy": "1 pJ",
        } | more

    held = 32 if stays == "O" else bits
    cells = memory("cells", f"{held * (1 + shadow)} bit", [stays], f"{held} bit", [], buffers=1 + shadow, folds=folds)
    edge = f"{units * bits} bit"
    return load_hardware(
        {
            "format": 1,
            "name": "small",
            "clock": "100 MHz",
            "bits": {"W": bits, "I": bits, "O": bits, "partial": 32},
            "number_format": number,
            "mac": {"energy": "1 pJ"},
            "array": [
                {"name": "rows", "size": rows, "systolic": True, "dataflow": [KINDS[stays][0]]},
                {"name": "columns", "size": columns, "systolic": True, "dataflow": [KINDS[stays][1]]},
                *([{"name": "arrays", "size": arrays}] if arrays > 1 else []),
            ],
            "memories": [
                cells | {"whole_tiles": stays != "O"},
                memory("accumulators", f"{4 * sums} B", ["O"], "32 bit", ["rows"]),
                memory("fifo", f"{4 * rows * units * bits} bit", ["W"], edge, whole_tiles=stays == "W"),
                memory("buffer", f"{buffer} B", ["I", "O"], edge),
                memory("weight_memory", f"{weights} B", ["W"], "16 bit"),
                memory("host", "unlimited", ["I", "O"], "32 bit", ports="shared"),
            ],
        }
    )


def scratchpad():
    """Like Gemmini: one memory feeds the array both operands, and sums go from the accumulators to the DRAM."""
    hardware = small(16, 16, sums=1024)
    cells, accumulators, fifo, buffer, _, host = hardware.memories
    ports = [*((x._replace(name=f"weights_{x.name}")) for x in fifo.ports), *buffer.ports]
    shared = replace(buffer, name="scratchpad", size_bits=2**21, operands=("W", "I"), ports=tuple(ports))
    dma = [
        x._replace(name=str(n), carries=x.carries | y.carries)
        for n, (x, y) in enumerate(zip(fifo.ports, buffer.ports, strict=True))
    ]
    dram = replace(host, name="dram", operands=("W", "I", "O"), ports=tuple(dma))
    return replace(hardware, memories=(cells, accumulators, shared, dram))


def random_machine(rng, **fixed):
    choices = {
        "rows": rng.randint(1, 5),
        "columns": rng.randint(1, 5),
        "stays": rng.choice("WIO"),
        "arrays": rng.choice([1, 1, 2, 3]),
        "shadow": rng.random() < 0.7,
        "folds": rng.random() < 0.3,
        "buffer": rng.choice([512, 1024, 8192]),
        "sums": rng.choice([8, 12, 64]),
    }
    return small(**choices | fixed)


def varied_machine(rng):
    """Roomy, and also with one scratchpad, a second level, memories to bypass, sliding windows or fixed costs."""
    hardware = random_machine(rng, buffer=2**20, sums=2**12)
    cells, accumulators, fifo, buffer, weight_memory, host = hardware.memories
    fifo = replace(fifo, size_bits=2**26)
    on_chip = [fifo, buffer]
    if rng.random() < 0.3:
        on_chip = [replace(buffer, name="scratchpad", operands=("W", "I"), ports=fifo.ports + buffer.ports[::-1])]
        on_chip[0] = replace(on_chip[0], ports=tuple(x._replace(name=str(n)) for n, x in enumerate(on_chip[0].ports)))
    elif rng.random() < 0.4:
        on_chip.append(replace(buffer, name="level2", bypass=("I", "O")))
    on_chip = [replace(memory, window="time") for memory in on_chip]
    if rng.random() < 0.3:
        hardware = replace(hardware, startup_cycles=rng.randint(0, 50), mac_cycles=rng.choice([1, 2]))
        host = replace(host, latency_cycles=rng.randint(0, 20))
    return replace(hardware, memories=(cells, accumulators, *on_chip, weight_memory, host))


def configuration(rows, columns, dataflow, kilobytes=64, bandwidth="CALC"):
    return f"""[general]
run_name = sample

[architecture_presets]
ArrayHeight:    {rows}
ArrayWidth:     {columns}
IfmapSramSzkB:  {kilobytes}
FilterSramSzkB: {kilobytes}
OfmapSramSzkB:  {kilobytes}
IfmapOffset:    0
FilterOffset:   10000000
OfmapOffset:    20000000
Bandwidth : 2
Dataflow : {dataflow}

[run_presets]
InterfaceBandwidth: {bandwidth}
"""
