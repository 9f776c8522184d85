"""Check that the files of another tool's repository load: `python benchmarks/peer_files.py CHECKOUT`.

CHECKOUT is one of scalesim-project/SCALE-Sim or of Accelergy-Project/timeloop-accelergy-exercises. SCALE-Sim's own
readers are run from it, to say which files they take. The exit status is 1 if a target is missed.
"""

import argparse
import contextlib
import importlib.util
import io
import math
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import tilewright
from tilewright.errors import UserError
from tilewright.formats.workloads import load_network

CONVOLUTION = "O[m,p,q] += W[m,c,r,s] * I[c,p+r,q+s]"
SIZES = "m=8,c=4,p=4,q=4,r=3,s=3"
# What the exercises' own scripts pass to their templates.
TEMPLATES = ("architecture=eyeriss_like", "psum_datawidth=16", "input_weight_datawidth=8", "mac_class=intmac")
SECONDS = 2  # of search for each file: any result will do
ENERGY_TOLERANCE = 0.001


class Tally(Counter):
    def attempt(self, kind: str, label: object, action: Callable[..., str | None], *arguments: object) -> None:
        """`action` returns what is wrong, if anything."""
        try:
            fault = action(*arguments)
        except UserError as error:
            fault = f"refused: {error}"
        self[kind, not fault] += 1
        if fault:
            print(f"{kind} {label}: {fault}", flush=True)

    def share(self, kind: str) -> float:
        total = self[kind, True] + self[kind, False]
        print(f"{kind}: {self[kind, True]} of {total}")
        return self[kind, True] / total if total else 0.0


def maps(workload: object, arch: object, size: str | None = None) -> str | None:
    result = tilewright.map(workload, arch, size=size, time_limit=SECONDS, threads=1)
    return None if result.cycles > 0 else "no cycles"


def loads(workload: Path) -> None:
    load_network(workload)


def _module(path: Path) -> object:
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def scalesim(checkout: Path) -> bool:
    topologies = _module(checkout / "scalesim" / "topology_utils.py").topologies
    configuration = _module(checkout / "scalesim" / "scale_config.py").scale_config
    tally = Tally()

    def their_macs(path: Path) -> Iterator[int]:
        for products in (False, True):
            with contextlib.suppress(AssertionError, ValueError, IndexError):
                (theirs := topologies()).load_arrays(str(path), products)
                theirs.topo_calc_hyperparams()
                yield sum(map(theirs.get_layer_mac_ops, range(theirs.num_layers)))

    def topology(path: Path, macs: list[int]) -> str | None:
        result = tilewright.map(path, checkout / "configs" / "scale.cfg", time_limit=SECONDS, threads=1)
        return None if result.macs in macs else f"{result.macs:,} MACs, and SCALE-Sim has {macs[0]:,}"

    for path in sorted((checkout / "topologies").rglob("*.csv")):
        if macs := list(filter(None, their_macs(path))):
            tally.attempt("topologies", path.relative_to(checkout), topology, path, macs)
        else:
            tally.attempt("topologies that it refuses", path.relative_to(checkout), loads, path)
    for path in sorted((checkout / "configs").glob("*.cfg")):
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                configuration().read_conf_file(path)
            kind = "configurations"
        except Exception:
            kind = "configurations that it refuses"
        tally.attempt(kind, path.name, maps, CONVOLUTION, path, SIZES)
    shares = {kind: tally.share(kind) for kind in dict.fromkeys(kind for kind, _ in tally)}
    return shares["topologies"] == shares["configurations"] == 1


class Stats(NamedTuple):
    counts: dict[tuple[str, str], tuple[int, int, int]]  # reads, fills and updates of a data space in a memory
    energy_pj: float  # without leakage


def read_stats(path: Path) -> Stats:
    def figure(text: str, label: str) -> float:
        return float(re.search(rf"^\s*{label}.*?:\s*([\d.]+)", text, re.MULTILINE)[1])

    levels = path.read_text().partition("\nNetworks")[0]
    counts = {}
    for level, text in zip(*[iter(re.split(r"=== (\S+) ===", levels)[1:])] * 2, strict=True):
        for space, own in zip(*[iter(re.split(r"\n    (\w+):\n", text)[1:])] * 2, strict=True):
            ways = (figure(own, f"(?:Actual s|S)calar {way}") for way in ("reads", "fills", "updates"))
            counts[level, space] = tuple(round(count * figure(own, "Utilized instances")) for count in ways)
    return Stats(counts, sum(map(float, re.findall(r"^\s*Energy \(total\)\s*: ([\d.]+)", levels, re.MULTILINE))))


def reference(stats: Path, errors: list[float]) -> str | None:
    theirs = read_stats(stats)
    result = tilewright.evaluate(stats.parent, stats.parent, stats.parent)
    (leaf,) = result.layers
    spaces = {part: operand.tensor.rpartition("/")[2] for part, operand in leaf.layer.operands.items()}
    ours = {
        (x.memory, spaces[x.operand]): (x.accesses.read_down, x.accesses.write_from_above, x.accesses.write_from_below)
        for x in leaf.cost.levels
    }
    keys = dict.fromkeys((*theirs.counts, *ours))
    faults = [
        f"{key} {ours.get(key)} for {theirs.counts.get(key)}" for key in keys if ours.get(key) != theirs.counts.get(key)
    ]
    errors.append(result.energy_pj / theirs.energy_pj - 1)
    if abs(errors[-1]) > ENERGY_TOLERANCE:
        faults.append(f"energy {errors[-1]:+.2%}")
    return "; ".join(faults)


def architecture(path: Path) -> str | None:
    """With the problem that lies nearest, and the variables beside it."""
    near = (
        path,
        *path.parent.glob("parsed-*.yaml"),
        *path.parent.glob("problem.yaml"),
        *path.parents[1].glob("prob/*"),
    )
    problem = next((file for file in near if re.search("^problem:", file.read_text(), re.MULTILINE)), None)
    arch = ",".join(map(str, (path, *path.parent.glob("variables.yaml"), *TEMPLATES * ("{{" in path.read_text()))))
    return maps(arch if problem == path else problem, arch) if problem else maps(CONVOLUTION, arch, SIZES)


def timeloop(checkout: Path) -> bool:
    tally, errors = Tally(), []
    for stats in sorted(checkout.rglob("*.stats.txt")):
        if not any("density:" in path.read_text() for path in stats.parent.glob("parsed-*.yaml")):
            tally.attempt("dense reference outputs", stats.parent.relative_to(checkout), reference, stats, errors)
    for path in sorted(path for pattern in ("*.yaml", "*.jinja*") for path in checkout.rglob(pattern)):
        if re.search("^architecture:", text := path.read_text(), re.MULTILINE):
            kind = "architectures that runs wrote" if re.search("flattened|parsed-", path.name) else "architectures"
            tally.attempt(kind, path.relative_to(checkout), architecture, path)
        elif re.search("^problem:", text, re.MULTILINE):
            tally.attempt("problems", path.relative_to(checkout), loads, path)
    shares = {kind: tally.share(kind) for kind in dict.fromkeys(kind for kind, _ in tally)}
    print(f"largest error in energy: {max(map(abs, errors), default=math.nan):.4%}")
    return shares["dense reference outputs"] == 1 and min(shares.values()) >= 0.9


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    folder = parser.parse_args().checkout
    sys.exit(0 if (scalesim if (folder / "scalesim").is_dir() else timeloop)(folder) else 1)
