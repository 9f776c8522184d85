"""Tilewright against times measured on the H100 and the A100: `python benchmarks/silicon.py [--fit] [CHIP ...]`.

It writes silicon.csv, from which validation.py makes its tables. `--fit` first fits each chip's constants, and writes
them to its file. A constant has a physical meaning, and is set by one case that it dominates; all others are held out.
"""

import argparse
import ast
import csv
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import tilewright
from tilewright.formats.documents import parse_yaml
from tilewright.formats.presets import presets

FOLDER = Path(__file__).parent
RESULTS = FOLDER / "silicon.csv"

_HEADS = {"num_attention_heads": 32, "num_hidden_layers": 32}
LLAMA_2_7B = {"model_type": "llama", "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, **_HEADS}
GPT_3 = {"model_type": "gpt2", "vocab_size": 50257, "n_embd": 12288, "n_head": 96, "n_layer": 3, "n_positions": 2048}
BERT = {
    "model_type": "bert",
    "vocab_size": 30522,
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "max_position_embeddings": 512,
}

# Microseconds under a CUDA graph on one H100, with plain and with fused attention, by batch and length.
BERT_US = {(1, 128): (629, 631), (8, 128): (1224, 886), (32, 128): (2957, 2028), (8, 512): (4141, 2133)}
# From the README of pytorch-labs/gpt-fast, by chips. It makes 200 tokens after a prompt of 5.
LLAMA_TOKENS_A_SECOND = {1: 104.9, 2: 168.84, 4: 254.02, 8: 328.43}
# From PrincetonUniversity/LLMCompass, ae/figure5. Each call there takes about 30 µs to launch and wait for.
CALL_US = 30
A100_PRODUCTS_US = {
    (64, 12288, 12288): 190.0,
    (256, 12288, 12288): 318.5,
    (2048, 12288, 12288): 2358.6,
    (16384, 12288, 12288): 17030.7,
    (8192, 1024, 1024): 92.7,
    (8192, 4096, 4096): 1021.0,
    (8192, 16384, 16384): 15008.7,
}
GPT_3_LAYER_US, GPT_3_ALL_REDUCES_US = 66750, 2 * 2890

Arch = dict[str, object]


class Case(NamedTuple):
    """`fits` is the constant that it sets, if any."""

    chip: str
    group: str
    name: str
    measured_us: float
    predicted_us: Callable[[Arch], float]
    fits: str = ""


# Where each constant stands in a chip's file, and the digits that it is given to.
CONSTANTS = {
    "HBM's efficiency": (r"(?<=GB/s\n    efficiency: )[\d.]+(?=%  # fitted\n\nvector)", 1),
    "the MAC's cycles": (r"(?<=\n  cycles: )[\d.]+", 3),
    "the start-up": (r"(?<=\nstartup: )[\d.]+", 2),
    "NVLink's efficiency": (r"(?<=efficiency: )[\d.]+(?=%  # .*\n    latency)", 1),
    "NVLink's latency": (r"(?<=\n    latency: )[\d.]+(?= us  #)", 2),
}


def product_us(sizes: tuple[int, ...], arch: Arch) -> float:
    size = dict(zip("bmkc", (1, *sizes)[-4:], strict=True))
    return 1e6 * tilewright.map("O[b,m,k] += I[b,m,c] * W[b,k,c]", arch, size=size).seconds


def copy_us(size_bytes: float, arch: Arch) -> float:
    return 1e6 * tilewright.map("O[g] += I[g]", arch, size={"g": int(size_bytes) // 4}).seconds


def layers_us(config: dict[str, object], pattern: str, arch: Arch, **options: object) -> float:
    """Of the layers whose names start with the pattern."""
    result = tilewright.map(config, arch, **options)
    return 1e6 * sum(x.cost.cycles for x in result.layers if re.match(pattern, x.layer.name)) / result.hardware.clock_hz


def cases() -> Iterator[Case]:
    """A chip's fitted cases come first, each after those that set the constants which it depends on."""
    bert = [
        Case(
            "h100",
            "BERT-base",
            f"{batch} × {length}, {'plain' if plain else 'fused'} attention",
            times[not plain],
            partial(layers_us, BERT, "layer", size={"batch": batch, "sequence": length}, layerwise=plain),
        )
        for plain in (True, False)
        for (batch, length), times in BERT_US.items()
    ]
    yield Case("h100", "Others", "A copy, for each 3 GB", 1000, partial(copy_us, 3e9), "HBM's efficiency")
    yield bert[0]._replace(fits="the start-up")
    yield Case("h100", "Others", "cuBLAS, 4096³", 183, partial(product_us, (4096,) * 3), "the MAC's cycles")
    yield from bert[1:]
    with (FOLDER / "gpu" / "vendor.csv").open() as file:
        for row in (row for row in csv.DictReader(file) if row["op"] == "matmul"):
            sizes = ast.literal_eval(row["shape"])
            name = " × ".join(map(str, sizes[sizes[0] == 1 :]))
            yield Case("h100", "cuBLAS", name, float(row["vendor_us"]), partial(product_us, sizes))
    yield from _a100_cases()


def _a100_cases() -> Iterator[Case]:
    products = [
        Case("a100", "PyTorch's products", " × ".join(map(str, sizes)), us - CALL_US, partial(product_us, sizes))
        for sizes, us in A100_PRODUCTS_US.items()
    ]
    llama = {
        chips: Case(
            "a100",
            "Llama 2 7B",
            f"A token on {chips}",
            1e6 / rate,
            partial(layers_us, LLAMA_2_7B, "", phase="decode", size="sequence=105", chips=chips),
        )
        for chips, rate in LLAMA_TOKENS_A_SECOND.items()
    }
    asked = {"phase": "prefill", "size": "batch=8,sequence=2048", "split": "tensor=4", "layerwise": True}
    sums = partial(layers_us, GPT_3, r"layer1\..*/(all_|reduce_)", **asked)
    yield Case("a100", "Others", "Reading, for each 1.7 GB", 1000, partial(copy_us, 1.7e9), "HBM's efficiency")
    yield llama.pop(1)._replace(fits="the start-up")
    yield products.pop(3)._replace(fits="the MAC's cycles")
    yield Case("a100", "Others", "GPT-3's two all-reduces", GPT_3_ALL_REDUCES_US, sums, "NVLink's efficiency")
    yield llama.pop(8)._replace(fits="NVLink's latency")
    yield from (*llama.values(), *products)
    yield Case("a100", "GPT-3", "A layer on 4", GPT_3_LAYER_US, partial(layers_us, GPT_3, r"layer1\.", **asked))


def fitted(text: str, case: Case) -> str:
    """The chip's file with the case's constant where the secant method puts it."""
    pattern, digits = CONSTANTS[case.fits]

    def with_value(value: float) -> str:
        return re.sub(pattern, f"{round(value, digits):g}", text, count=1)

    def miss(value: float) -> float:
        return case.predicted_us(parse_yaml(with_value(value), case.chip)) / case.measured_us - 1

    tried = {(first := float(re.search(pattern, text)[0])): miss(first)}
    value = round(first * 0.95, digits)
    while len(tried) < 4 and value not in tried and min(map(abs, tried.values())) > 0.002:
        tried[value] = miss(value)
        (a, at_a), (b, at_b) = list(tried.items())[-2:]
        value = round(b - at_b * (b - a) / (at_b - at_a), digits) if at_a != at_b else b
    return with_value(min(tried, key=lambda x: abs(tried[x])))


def stored() -> list[dict[str, str]]:
    with RESULTS.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def error(row: dict[str, str]) -> float:
    return float(row["predicted_us"]) / float(row["measured_us"]) - 1


def held_out(rows: list[dict[str, str]]) -> dict[tuple[str, str], list[float]]:
    """The sizes of the errors, by chip and group."""
    errors: dict[tuple[str, str], list[float]] = {}
    for row in (row for row in rows if not row["fits"]):
        errors.setdefault((row["chip"], row["group"]), []).append(abs(error(row)))
    return errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chips", nargs="*", default=["h100", "a100"], metavar="CHIP")
    parser.add_argument("--fit", action="store_true", help="fit the constants, and write them to the chips' files")
    arguments = parser.parse_args()
    rows = [list(row.values()) for row in (stored() if RESULTS.exists() else ()) if row["chip"] not in arguments.chips]
    for chip in arguments.chips:
        path, own = presets("accelerators")[chip].path, [case for case in cases() if case.chip == chip]
        for case in (case for case in own if case.fits and arguments.fit):
            path.write_text(fitted(path.read_text(encoding="utf-8"), case), encoding="utf-8")
        for case in own:
            us = case.predicted_us(parse_yaml(path.read_text(encoding="utf-8"), chip))
            rows.append([chip, case.group, case.name, f"{case.measured_us:.6g}", f"{us:.6g}", case.fits])
            print(*rows[-1], f"{us / case.measured_us - 1:+.1%}", flush=True)
    with RESULTS.open("w", encoding="utf-8", newline="") as file:
        header = ["chip", "group", "case", "measured_us", "predicted_us", "fits"]
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


if __name__ == "__main__":
    main()
