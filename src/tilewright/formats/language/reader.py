"""A `config.json` as the network of one step."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from tilewright.errors import UserError
from tilewright.formats.language.architecture import Architecture
from tilewright.formats.language.blocks import Transformer
from tilewright.formats.language.config import read_config
from tilewright.formats.language.repeats import repeated
from tilewright.formats.sizes import check_sizes, usual_names
from tilewright.plan.tokens import PHASES
from tilewright.workload import Network
from tilewright.workload.widths import with_widths

SEQUENCE, ENCODED = 1024, 128  # the tokens of a decoder and of an encoder, unless they are given


class LanguageModel(NamedTuple):
    """`sizes` are the defaults. A file that `show` wrote also has a `phase`."""

    name: str
    architecture: Architecture
    sizes: dict[str, int]
    phase: str | None = None

    @property
    def phases(self) -> tuple[str, ...]:
        return (self.phase,) if self.phase else PHASES[: 1 if self.architecture.encoder else 2]

    def sized(self, sizes: Mapping[str, int]) -> dict[str, int]:
        check_sizes(given := usual_names(sizes), self.sizes, self.name)
        return self.sizes | given

    def network(self, sizes: Mapping[str, int], phase: str | None = None) -> Network:
        """Prefill reads `sequence` tokens and predicts one. Decode predicts one more; `sequence` counts the cache."""
        model, chosen = self.architecture, self.sized(sizes)
        batch, sequence = chosen["batch"], chosen["sequence"]
        assumed_phase, phase = phase is None and len(self.phases) > 1, phase or self.phases[0]
        if model.encoder and phase != "prefill":
            raise UserError(f"{self.name} is an encoder, which makes no further tokens. Leave --phase out.")
        if sequence > model.positions > 0:
            raise UserError(
                f"{self.name} has learned {model.positions:,} positions, and sequence is {sequence:,}. Give no more."
            )
        net = Transformer(model, batch, sequence if phase == "prefill" else 1, sequence)
        net.notes += model.notes
        if assumed_phase:
            net.notes.append("Assumed the prefill; `phase: decode` in the file changes that.")
        if assumed := [f"{size}={value}" for size, value in self.sizes.items() if size not in usual_names(sizes)]:
            net.notes.append(f"Assumed {','.join(assumed)}; --size changes that.")
        if sequence > model.context > 0:
            net.notes.append(f"The sequence is longer than max_position_embeddings, {model.context:,}.")
        firsts: dict[object, int] = {}
        samples = [firsts.setdefault(net.kind(number), number) for number in range(model.depth)]
        x, inputs, outputs = net.embeddings(), {}, {}
        for number in firsts.values():
            inputs[number], outputs[number] = x, (x := net.block(number, x))
        results = net.results(x)
        short = net.network(self.name, net.inputs, [*results, *net.caches])
        return repeated(_quantized(short, model), samples, inputs, outputs)


def _quantized(network: Network, model: Architecture) -> Network:
    """Quantizers leave the embeddings as they are, and the head unless they are asked."""
    pairs = zip(with_widths(network, model.widths).layers, network.layers, strict=True)
    prefixes = ("layer", *["head"] * model.quantized_head)
    return replace(network, layers=tuple(narrow if wide.name.startswith(prefixes) else wide for narrow, wide in pairs))


def read_language_model(data: Mapping[str, Any], name: str) -> LanguageModel:
    model, phase, own = read_config(data), data.get("phase"), data.get("sizes") or {}
    if phase is not None and phase not in PHASES:
        raise UserError(f"phase is {phase!r:.40}. Choose from {', '.join(PHASES)}.")
    sizes = {"batch": 1, "sequence": min(ENCODED if model.encoder else SEQUENCE, model.positions or SEQUENCE)}
    if not isinstance(own, dict) or not all(x in sizes and type(n) is int and n > 0 for x, n in own.items()):
        raise UserError(f"sizes is {own!r:.60}. Write it like {{batch: 1, sequence: 1024}}.")
    return LanguageModel(str(data.get("name") or name), model, sizes | own, phase)
