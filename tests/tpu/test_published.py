"""The TPU paper's cases, and SCALE-Sim's cycles."""

import random
from math import ceil

import pytest
from tpu.machines import PRODUCT, configuration

import tilewright
from tilewright import UserError, simulate
from tilewright.formats.builtin.sketch import Sketch
from tilewright.formats.documents import parse_yaml
from tilewright.formats.hardware import hardware_to_dict, load_hardware
from tilewright.formats.presets import presets

MATRIX = "m=1,c=600,k=600"


def tpu(*changes):
    """tpu-v1's file, edited as a user would."""
    text = presets()["tpu-v1"].text
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    return parse_yaml(text, "tpu")


def test_the_papers_matrix_peak_and_ridge():
    result = simulate(PRODUCT, "tpu-v1", size=MATRIX)
    assert result.seconds == pytest.approx(18e-6, rel=0.1)
    assert len([event for event in result.timeline if event.track == "matrix"]) == 9
    assert round(result.machine.peak_tops) == 92 and round(result.machine.ridge, -1) == 1350


def test_a_larger_array_is_slower_on_that_matrix():
    wider = tpu(("size: 256,", "size: 512,"), ("256 KiB", "1 MiB"), ("width: 256 B", "width: 512 B"))
    assert simulate(PRODUCT, wider, size=MATRIX).seconds == pytest.approx(32e-6, rel=0.1)


@pytest.mark.parametrize("kind", ["mlp", "cnn"])
def test_what_speeds_each_kind_of_network_up(kind):
    net = Sketch()
    x = net.input("x", (168, 1118) if kind == "mlp" else (8, 3, 19, 19))
    for number in range(4):
        x = net.dense(f"fc{number}", x, 1118, "Relu") if kind == "mlp" else net.conv(f"conv{number}", x, 236, 3)
    network = net.network(kind, ["x"], [x if kind == "mlp" else net.global_pool("mean", x)])
    machines = tpu(), tpu(("34 GB/s", "136 GB/s")), tpu(("700 MHz", "2800 MHz"))
    base, *others = (simulate(network, machine, resident=True) for machine in machines)
    by_bandwidth, by_clock = (base.seconds / other.seconds for other in others)
    if kind == "mlp":
        assert base.shares.weight_stall > 0.5 * base.cycles and by_bandwidth > 2.5 and by_clock < 1.1
    else:
        assert base.shares.array_active > 0.75 * base.cycles and by_bandwidth < 1.1 and by_clock > 1.8


@pytest.fixture
def config(tmp_path):
    def write(text):
        (tmp_path / "array.cfg").write_bytes(text.encode())
        return tmp_path / "array.cfg"

    return write


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("dataflow", ["ws", "os", "is"])
def test_cycles_follow_scalesims_formulas(config, dataflow, seed):
    rng = random.Random(seed)
    rows, columns, m, n, k = rng.randint(4, 40), rng.randint(4, 40), *(rng.randint(1, 150) for _ in range(3))
    expected = {
        "os": ceil(m / rows) * ceil(n / columns) * (rows + columns + k - 2),
        "ws": ceil(k / rows) * ceil(n / columns) * (2 * rows + columns + m - 2),
        "is": ceil(k / rows) * ceil(m / columns) * (2 * rows + columns + n - 2),
    }[dataflow]
    arch = config(configuration(rows, columns, dataflow, kilobytes=rng.choice([1, 64])))
    result = simulate(PRODUCT, arch, size={"m": m, "k": n, "c": k})
    assert result.cycles == expected
    assert result.layers[0].mapped_cycles == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("dataflow, reported", [("ws", 2173), ("os", 2218), ("is", 4201)])
def test_convolutions_take_one_cycle_more_than_scalesim_reports(config, tmp_path, dataflow, reported):
    header = "Layer name, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, Num Filter, Strides,\n"
    (tmp_path / "layers.csv").write_text(
        header + "a, 12, 12, 3, 3, 5, 20, 1,\nb, 15, 11, 5, 3, 3, 9, 2,\nc, 14, 14, 3, 3, 2, 7, 2,\n"
    )
    assert simulate(tmp_path / "layers.csv", config(configuration(12, 7, dataflow))).cycles == reported + 3


def test_a_stated_bandwidth_stalls_the_array(config):
    result = simulate(PRODUCT, config(configuration(8, 8, "ws", bandwidth="USER")), size="m=1,c=64,k=64")
    assert result.cycles > 64 * 64 / 2 and result.shares.weight_stall > 0


def test_a_configuration_reads_as_people_save_it(config):
    clean = load_hardware(config(configuration(12, 7, "os")))
    saved = "\ufeff" + configuration(12, 7, "OS  # a remark").replace("\n", "\r\n  ").replace(
        "ArrayHeight:", "arrayheight ="
    )
    assert load_hardware(config(saved)) == clean == load_hardware(hardware_to_dict(clean))
    assert load_hardware(config(configuration('"12"', 7, "'os'").replace("\n", "\r"))) == clean
    assert [axis.size for axis in clean.axes] == [12, 7] and clean.memory("ifmap_sram").size_bits == 64 * 8192


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("ArrayWidth:     7\n", "", "ArrayWidth is missing"),
        ("ArrayWidth:     7", "ArrayWidth: 0", "ArrayWidth is 0"),
        ("Dataflow : ws", "Dataflow : rs", 'Dataflow is "rs". Choose from ws, is, os'),
        ("Dataflow : ws", "Dataflow : ws\nDataflow : os", "already exists"),
        ("InterfaceBandwidth", "InterfaceBandwith", "interfacebandwith is unknown. Did you mean InterfaceBandwidth"),
        ("OfmapSramSzkB", "Other", "OfmapSramSzkB is missing"),
        ("CALC", "CALC\n[layout]\nArrayWidth: 9", "ArrayWidth has different values in two sections"),
        ("CALC", "CALC\n[sparsity]\nSparsitySupport: maybe", "Choose from false, true"),
    ],
)
def test_a_bad_configuration_is_explained(config, old, new, message):
    with pytest.raises(UserError, match=f"array.cfg: .*{message}"):
        load_hardware(config(configuration(12, 7, "ws").replace(old, new)))


def test_a_tpu_touches_memory_least():
    cpu, gpu, systolic = (tilewright.map(PRODUCT, arch, size="m=256,c=256,k=256") for arch in ("cpu", "gpu", "tpu-v1"))
    per_mac = [sum(result.accesses().values()) / result.macs for result in (cpu, gpu, systolic)]
    assert min(per_mac[:2]) > 3.9 and per_mac[2] < 0.1
    assert cpu.energy_pj > gpu.energy_pj > systolic.energy_pj and cpu.cycles > gpu.cycles
