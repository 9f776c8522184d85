"""Every command and its Python function, start-up included, on small inputs and on ten times the usual size.

Each time is by the wall clock, with the CPU time in brackets.

python benchmarks/commands.py [WORD...]   # only the cases whose name has one of the words
"""

import sys
import tempfile
from pathlib import Path

import onnx
from measure import TILEWRIGHT, Run, run

PRODUCT = "O[m,k] += I[m,c] * W[k,c]"
CONVOLUTION = "O[b,k,p,q] += I[b,c,p+r,q+s] * W[k,c,r,s]"

# Name: the command, its workload, and its options as the Python function takes them.
CASES = {
    "map, one product": ("map", PRODUCT, {"arch": "eyeriss", "size": "m=200,k=360,c=88"}),
    "map, ResNet-18": ("map", "resnet18", {"arch": "eyeriss"}),
    "map, 3,000 layers": ("map", "deep.onnx", {"arch": "eyeriss"}),
    "map, ResNet-50 at batch 256": ("map", "resnet50", {"arch": "tpu-v2", "size": "batch=256"}),
    "map, a sequence of 128k": ("map", "llama-8b-prefill", {"arch": "eyeriss", "size": "sequence=131072"}),
    "map, six memory levels": ("map", "resnet18", {"arch": "six.yaml"}),
    "map, 64 × 120 × 120 × 192 × 384": (
        "map",
        CONVOLUTION,
        {"arch": "eyeriss", "size": "b=64,k=384,c=192,p=120,q=120,r=3,s=3"},
    ),
    "map, resident": ("map", "resnet18", {"arch": "tpu-v1", "resident": True}),
    "evaluate, ResNet-18": ("evaluate", "resnet18", {"arch": "eyeriss", "mapping": "resnet18.json"}),
    "evaluate, 3,000 layers": ("evaluate", "deep.onnx", {"arch": "eyeriss", "mapping": "deep.json"}),
    "evaluate, executing its first layer": (
        "evaluate",
        "resnet18",
        {"arch": "eyeriss", "mapping": "resnet18.json", "execute": True, "layer": 1},
    ),
    "explore, one product": ("explore", PRODUCT, {"area": "1 mm2", "size": "m=200,k=360,c=88"}),
    "simulate, one product": ("simulate", PRODUCT, {"arch": "tpu-v1", "size": "m=200,k=360,c=88"}),
    "simulate, BERT-base": ("simulate", "bert-base", {"arch": "tpu-v1"}),
    "simulate, 3,000 layers": ("simulate", "deep.onnx", {"arch": "tpu-v1"}),
    "simulate, an LLM's token": ("simulate", "llama-8b-decode", {"arch": "tpu-v1"}),
    "kernel, one product": ("kernel", PRODUCT, {"gpu": "h100", "size": "m=3000,k=1100,c=520"}),
    "kernel, ResNet-50 at batch 256": ("kernel", "resnet50", {"gpu": "h100", "size": "batch=256"}),
}


def deep_network() -> onnx.ModelProto:
    """3,000 dense layers of 49 distinct shapes."""
    widths = [64 * (1 + number * (1 + number // 7) % 7) for number in range(3001)]
    nodes = [onnx.helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"x{n + 1}"]) for n in range(3000)]
    shapes = {"x0": (32, widths[0])} | {f"w{n}": widths[n : n + 2] for n in range(3000)}
    inputs = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in shapes.items()]
    output = onnx.helper.make_tensor_value_info("x3000", onnx.TensorProto.FLOAT, None)
    return onnx.helper.make_model(onnx.helper.make_graph(nodes, "deep", inputs, [output]))


def six_levels() -> str:
    levels = [("64 B", "[]", 1), ("512 B", "[]", 2), ("8 KiB", "[rows]", 8), ("128 KiB", "all", 30)]
    levels += [("2 MiB", "all", 150), ("unlimited", "all", 1300)]
    memories = "".join(
        f"  - {{name: l{n}, size: {size}, operands: [W, I, O], serves: {serves}, width: {8 << n // 2} B, word: 1 B, "
        f"energy: {pj << n // 2} pJ}}\n"
        for n, (size, serves, pj) in enumerate(levels)
    )
    array = "array: [{name: rows, size: 16}, {name: columns, size: 16}]"
    return f"format: 1\nname: six\nmac: {{energy: 0.3 pJ}}\n{array}\nmemories:\n{memories}"


def flags(options: dict) -> list[str]:
    return [part for name, value in options.items() for part in ([f"--{name}", value][: 1 + (value is not True)])]


def row(name: str, *runs: Run) -> None:
    times = [f"{done.seconds:.2f} s ({done.cpu_seconds:.2f})" for done in runs] + [""] * (3 - len(runs))
    print(f"| {name} | {' | '.join(times)} | {max(done.peak_mb for done in runs):.0f} MB |", flush=True)


def time_case(name: str, folder: Path) -> None:
    command, workload, options = CASES[name]
    if "mapping" in options:
        mapped = run(TILEWRIGHT, "map", workload, "--arch", options["arch"], "--json", cwd=folder)
        (folder / options["mapping"]).write_text(mapped.output)
    line = (TILEWRIGHT, command, workload, *flags(options))
    call = (sys.executable, "-c", f"import tilewright as t; t.{command}({workload!r}, **{options})")
    row(name, *(run(*each, cwd=folder) for each in (line, (*line, "--html", "page.html"), call)))


def is_wanted(name: str) -> bool:
    return any(word in name for word in sys.argv[1:] or [""])


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        onnx.save(deep_network(), folder / "deep.onnx")
        (folder / "six.yaml").write_text(six_levels())
        print("| Case | Command | With `--html` | Python | Peak memory |\n|---|---|---|---|---|")
        row("`--help`", run(TILEWRIGHT, "--help"))
        if is_wanted(name := "map, ResNet-18, first run"):
            row(
                name, run(TILEWRIGHT, "map", "resnet18", "--arch", "eyeriss", env={"NUMBA_CACHE_DIR": f"{scratch}/new"})
            )
        run(TILEWRIGHT, "map", PRODUCT, "--size", "m=1,k=1,c=1", "--arch", "cpu")  # so that no case has to compile
        for name in filter(is_wanted, CASES):
            time_case(name, folder)


if __name__ == "__main__":
    main()
