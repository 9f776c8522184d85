"""Write docs/validation.md, which sets Tilewright against published figures: `python benchmarks/validation.py`."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import published
import published_sparse
import silicon
from published import Case, Counts, EyerissLayer

from tilewright.commands.check import check
from tilewright.cost import Cost, evaluate

PAGE = Path(__file__).parents[1] / "docs" / "validation.md"
AIM = 0.10


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))


def _counts(figures: Sequence[float]) -> str:
    return " / ".join(f"{figure:,.12g}" for figure in figures)


def _verdict(*accounts: object) -> str:
    return "equal" if all(account == accounts[0] for account in accounts) else "**differs**"


def _access_rows(case: Case, expected: Counts, convert: Callable[[Case, tuple], Counts]) -> list[tuple[str, ...]]:
    result = check(*case)
    model, executed = convert(case, result.cost.levels), convert(case, result.execution.levels)
    return [
        (f"{key[0]} in {key[1]}", _counts(figures), _counts(model[key]), _verdict(figures, model[key], executed[key]))
        for key, figures in expected.items()
    ]


def zigzag() -> str:
    ours = published.zigzag_example_figures(published.zigzag_example())
    example = [(name, x, ours[name], _verdict(x, ours[name])) for name, x in published.ZIGZAG_EXAMPLE.items()]
    table = _access_rows(published.zigzag_table(), published.ZIGZAG_TABLE, published.as_zigzag_v1_counts)
    return f"""## ZigZag

The worked example of Mei et al. (arXiv 2007.11360, taken from a summary of the paper): AlexNet CONV2, with FX 5, C 2
and the unrolling FY 5, OY 26 under an input buffer of 884,736 bits.

{markdown(("Figure", "Published", "Tilewright", ""), example)}

A result file of ZigZag-Project/zigzag-v1: K 384, C 192, 13 × 13 outputs and a 3 × 3 kernel, unrolled C 12 × K 12.
Inputs show reads / writes. Outputs show read down / written from below / read up / written from above. That version
counts once whatever happens alike in all duplicates of a tile: a multicast, a reduction, and the first read of a sum
that is skipped. Our counts are divided by the [duplicate units](loop-information.md) accordingly.

{markdown(("Level", "Published", "Tilewright", "With the executor"), table)}"""


def timeloop() -> str:
    rows = [
        (name, *row)
        for name, expected in published.TIMELOOP.items()
        for row in _access_rows(published.timeloop(name), expected, published.as_timeloop_counts)
    ]
    return f"""## Timeloop

The reference outputs of Accelergy-Project/timeloop-accelergy-exercises for `O[k,p] += W[c,k,r] * I[c,p+r]` with P 16
and R 3, under `counting: timeloop` and with sliding windows. Entries are reads / fills / updates in one instance.

{markdown(("Case", "Level", "Published", "Tilewright", "With the executor"), rows)}"""


def systolic() -> str:
    cost, execution = (result := check(*published.systolic_product())).cost, result.execution
    hops = [side.hops["W"] + side.hops["I"] for side in (cost, execution)]
    before = cost.compute_cycles + cost.spatial_stall_cycles
    rows = [("Hops of W and I", *hops), ("Cycles with the drain", cost.cycles, execution.cycles)]
    return f"""## A systolic array

A 4 × 4 × 4 product, output-stationary on 4 × 4 units, passes each of its 32 inputs over 3 hops, which makes 96. Its
4 steps and a wavefront of 6 take 10 cycles before the drain; the model has {before}.

{markdown(("Figure", "Model", "Executor"), rows)}"""


def _error(ours: float, measured: float) -> str:
    error = ours / measured - 1
    text = f"{ours:.1f} ({error:+.0%})"
    return f"**{text}**" if abs(error) > AIM else text


def _milliseconds(case: Case, cycles: int) -> float:
    return 1e3 * cycles / case.hardware.clock_hz


def _buffer_megabytes(cost: Cost, operands: str = "IO", flows: slice = slice(None)) -> float:
    levels = (level for level in cost.levels if level.memory == "buffer" and level.operand in operands)
    return sum(sum(level.accesses[flows]) for level in levels) * 2 / 1e6


def _time_row(number: int, row: EyerissLayer) -> tuple[object, ...]:
    case = published.eyeriss(row)
    cost, stalling = evaluate(*case), evaluate(*published.eyeriss(row, streams=False))
    cycles = cost.cycles, cost.cycles - cost.temporal_stall_cycles, stalling.cycles
    times = (_error(_milliseconds(case, count), row.processing_ms) for count in cycles)
    return number, row.active_pes, published.active_units(case), row.processing_ms, *times, cost.bottleneck


def _traffic_row(label: object, row: EyerissLayer) -> tuple[object, ...]:
    cost = evaluate(*published.eyeriss(row))
    ways = _buffer_megabytes(cost), _buffer_megabytes(cost, flows=slice(2)), _buffer_megabytes(cost, "WIO")
    return label, row.buffer_mb, *(_error(megabytes, row.buffer_mb) for megabytes in ways)


def eyeriss() -> str:
    layers = list(enumerate(published.EYERISS, 1))
    third, fourth, fifth = published.EYERISS[2:]
    borrowed = third._replace(q=fourth.q, r=fourth.r, t=fourth.t)
    times = markdown(
        ("Layer", "Published PEs", "PEs", "Published ms", "Tilewright", "Compute alone", "No streaming", "Our limit"),
        (_time_row(*layer) for layer in layers),
    )
    traffic = markdown(
        ("Layer", "Published MB", "Tilewright", "Array side only", "With weights"),
        (_traffic_row(*layer) for layer in (*layers, ("3, with layer 4's q, r, t", borrowed))),
    )
    return f"""## Eyeriss

AlexNet's five convolutions at batch 4, with the mappings and measurements of Chen et al. (ISSCC 2016, and JSSC 2017
through a transcription). The aim is {AIM:.0%}, and figures that miss it are bold. No constant is fitted. All five
layers run on the built-in `eyeriss` with three changes:

- The 168 PEs lie on one axis, since the chip folds a PE set across its rows.
- DRAM never keeps the array waiting, since the published processing time leaves that out.
- Inputs and partial sums *stream*: they enter and leave a PE while it computes, which we state as a second buffer.
  Weights are loaded between passes. This is our reading of the published times, and the column "No streaming" shows
  how much rests on it.

{times}

Our time is that of the busiest port plus the loading of weights. The scratchpad of partial sums has one port each way,
which serves the MAC and the streams, so it takes a little longer than compute alone.

- **Layer 5** misses. It is layer 4 with the same mapping and two thirds of the filters, so it takes two thirds of
  layer 4's time here, while the chip measured {fifth.processing_ms / fourth.processing_ms:.1%} of it. Nothing in the
  published shapes and mappings explains that difference.

The published traffic does not say which accesses it counts. Our figure is every read and write of inputs and partial
sums in the buffer. The other columns leave out the transfers with DRAM, or add weights that pass through the buffer.

{traffic}

- **Layer 3** misses however it is counted. Its listed mapping sums 4 channels a pass, so each partial sum visits the
  buffer 64 times, and those visits alone exceed the published figure. With layer 4's split it visits 43 times and the
  figure is met, which points to the listed mapping or its transcription.
- **Layer 1** misses on the array side alone, and with weights. It has only 3 channels, so little of its traffic is
  partial sums, and what is counted besides them decides the result. Its last strip has 6 rows of 7; counting that as
  full gives 16.4 MB on the array side, which still misses by 11%."""


def gemmini() -> str:
    columns = zip(published.GEMMINI.items(), *map(published.gemmini_cycles, (False, True)), strict=True)
    rows = [
        (
            " × ".join(map(str, sizes)),
            f"{measured:,}",
            *(f"{cycles:,} ({cycles / measured - 1:+.0%})" for cycles in ours),
            "fitted" if number < published.GEMMINI_FITTED else "held out",
        )
        for number, ((sizes, measured), *ours) in enumerate(columns)
    ]
    return f"""## Gemmini's RTL

Products on a 16 × 16 systolic array, simulated in FireSim with the tiling of Gemmini's own library (Hong et al., MICRO
2023; the data of ucb-bar/dosa). Ours is the fastest mapping on `benchmarks/gemmini.yaml`. The
[fixed costs](cost-model.md#fixed-costs) are **fitted**: `efficiency: {published.GEMMINI_EFFICIENCY:.0%}` for the DRAM
to the product of one row, and `startup: {published.GEMMINI_STARTUP} cycles` to the two small ones.

{markdown(("M × K × C", "RTL cycles", "Without fixed costs", "With them", ""), rows)}

The fixed costs mend the short and the memory-bound products. They do not explain the large ones, where the RTL takes
longer by a share that depends on the shape: two products with the same MACs differ by 11%. The library's tiling is
not in the data, so that cause was not isolated. Its convolutions, which mostly take several times their steps, are
left out."""


def sparseloop() -> str:
    rows = []
    for name, (case, expected) in published_sparse.tutorial().items():
        ours = published_sparse.figures(evaluate(*case))
        for figure, theirs in expected.items():
            verdict = {0: "equal", 1: "within one"}.get(abs(ours[figure] - theirs), "**differs**")
            rows.append((name, figure, f"{theirs:,}", f"{ours[figure]:,}", verdict))
    return f"""## Sparseloop

Its reference outputs in Accelergy-Project/timeloop-accelergy-exercises, restated in our hardware file. These are
expected counts, which it rounds up and we round to the nearest. Cycles are the array's steps: Sparseloop charges
nothing for the first fetch or the last write-back. A and B are our I and W, and Z is O.

{markdown(("Case", "Figure", "Published", "Tilewright", ""), rows)}"""


def _mean(errors: Sequence[float]) -> str:
    return f"{sum(map(abs, errors)) / len(errors):.1%}"


def sparse_chips() -> str:
    pe = [(row, evaluate(*published_sparse.eyeriss_v2(row)).cycles) for row in published_sparse.EYERISS_V2]
    pe_rows = [
        (
            x.layer,
            x.inputs,
            x.weights,
            f"{x.cycles:,}",
            f"{ours:,} ({ours / x.cycles - 1:+.1%})",
            f"{x.sparseloop / x.cycles - 1:+.1%}",
        )
        for x, ours in pe
    ]
    dense = evaluate(*published_sparse.dual_side(1, 1)).cycles
    core = [
        (a, b, time / published_sparse.DUAL_SIDE_DENSE, evaluate(*published_sparse.dual_side(a, b)).cycles / dense)
        for (a, b), time in published_sparse.DUAL_SIDE.items()
    ]
    core_rows = [(a, b, f"{time:.3f}", f"{ours:.3f} ({ours / time - 1:+.1%})") for a, b, time, ours in core]
    pe_error, core_error = _mean([x / row.cycles - 1 for row, x in pe]), _mean([x / t - 1 for *_, t, x in core])
    return f"""## Sparse chips

The data are those against which Sparseloop (Wu et al., MICRO 2022) claims 0.1 to 8%, from
Accelergy-Project/micro22-sparseloop-artifact. No constant is fitted.

**Eyeriss v2.** One PE runs pointwise layers of a sparse MobileNet, and skips on both operands. Our mean error is
{pe_error}. Both tools take the zeros of W and I for independent, and fall short by the same share. Given the real masks
of three of these layers, Sparseloop comes within 0.1%.

{markdown(("Layer", "Density of I", "of W", "Published cycles", "Tilewright", "Sparseloop's error"), pe_rows)}

**A dual-side sparse Tensor Core** (Wang et al., ISCA 2021) multiplies 4096 × 4096 matrices as outer products of 32 × 32
on 8 × 16 units, which is `compacts: 32`. Times are shares of the dense one. Our mean error is
{core_error}, and four points miss 8%. With A at 0.7 and 0.9 the published times are nearly in proportion to its
density, while we pay for whole rounds of 8.

{markdown(("Density of A", "of B", "Published", "Tilewright"), core_rows)}"""


def macros() -> str:
    rows = []
    for kind, expected in published_sparse.MACROS.items():
        for (figure, theirs), ours in zip(expected.items(), published_sparse.macro_figures(kind), strict=True):
            rows.append((kind, figure, theirs, f"{ours:.7g}", _verdict(f"{theirs:.5g}", f"{ours:.5g}")))
    return f"""## In-memory macros

ZigZag 3.9.1's `aimc` and `dimc`, 128 × 128 cells of 8 bits. Both tools follow the same papers, so this checks our
arithmetic, and not [the model against silicon](in-memory.md#limits).

{markdown(("Macro", "Figure", "ZigZag", "Tilewright", ""), rows)}"""


def _measured(rows: list[dict[str, str]]) -> str:
    return markdown(
        ("Case", "Measured, µs", "Tilewright, µs", "Error", "Sets"),
        (
            (
                x["case"] if x["group"] == "Others" else f"{x['group']}: {x['case']}",
                *(f"{float(x[key]):,.{0 if float(x[key]) > 100 else 2}f}" for key in ("measured_us", "predicted_us")),
                f"{silicon.error(x):+.1%}",
                x["fits"] or "held out",
            )
            for x in rows
        ),
    )


def gpus() -> str:
    rows = silicon.stored()
    means = [
        (chip.upper(), group, len(errors), f"{sum(errors) / len(errors):.1%}", f"{max(errors):.1%}")
        for (chip, group), errors in silicon.held_out(rows).items()
    ]
    return f"""## GPUs

`python benchmarks/silicon.py` predicts these with the built-in `h100` and `a100`. Each chip has a few fitted constants,
each set by the one case that is marked with it, and none for a model or a shape. The errors of the held-out cases:

{markdown(("Chip", "Cases", "Number", "Mean error", "Largest"), means)}

Held out means that no constant was set by a case. The [rules for a library's kernels](hardware.md#a-library-of-kernels)
and L2's size and bandwidth were chosen after seeing BERT's errors, which flatters those. GPT-3's was −6.4% while a
pinned tensor split could still share out the normalisations, which the measured run does not.

The H100's times are our own, in fp16 under CUDA graphs. Products are batch × M × N × K. BERT is its 12 blocks in
PyTorch, with `--layerwise` for plain attention.

{_measured([x for x in rows if x["chip"] == "h100"])}

The A100's times are published. Llama 2 7B is from the README of pytorch-labs/gpt-fast, at batch 1 and by the number of
chips. The products and the layer of GPT-3 175B are from PrincetonUniversity/LLMCompass.
Each product has {silicon.CALL_US} µs for calling and waiting taken off. The layer reads 8 × 2,048 tokens, with
`--layerwise --split tensor=4` as it was run; its all-reduces, a tenth of its time, set a constant.

{_measured([x for x in rows if x["chip"] == "a100"])}

Not compared with any measurement: energy, experts, narrow widths, more than 8 chips, the H100's links, `tpu-v5e`."""


def page() -> str:
    heading = """# Validation

`python benchmarks/validation.py` writes this page from the cases in `benchmarks/published*.py`. A row is *equal* when
the published figure, the model's and the [executor's](executor.md) are the same."""
    return (
        "\n\n".join(
            (
                heading,
                zigzag(),
                timeloop(),
                systolic(),
                eyeriss(),
                gemmini(),
                sparseloop(),
                sparse_chips(),
                macros(),
                gpus(),
            )
        )
        + "\n"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=PAGE)
    output, text = parser.parse_args().output, page()
    output.write_text(text, encoding="utf-8")
    print(text)
