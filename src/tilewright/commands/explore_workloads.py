"""The workloads of `explore`, as `map` would read each of them."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike

from tilewright.commands.arguments import Bits, Sizes, parse_bits, parse_choice, parse_sizes
from tilewright.commands.explore_options import parse_weights
from tilewright.commands.sparsity import Densities, checked_for, parse_sparsity, sparsified
from tilewright.errors import UserError, note
from tilewright.explore.search.mix import Mix
from tilewright.formats.language.finding import language_model
from tilewright.formats.workloads import Workload, load_network
from tilewright.hardware import Hardware, Schedule
from tilewright.hardware.estimates import sized_for
from tilewright.mapping import precision_of
from tilewright.plan.tokens import PHASES
from tilewright.workload import Network
from tilewright.workload.widths import with_widths


def listed(workloads: Workload) -> list[Workload]:
    pair = isinstance(workloads, tuple) and workloads and callable(workloads[0])  # a module with its inputs
    several = list(workloads) if isinstance(workloads, list | tuple) and not pair else [workloads]
    if not several:
        raise UserError("The list of workloads is empty. Give at least one.")
    return several


class Workloads:
    def __init__(
        self,
        given: Sequence[Workload],
        weights: Sequence[float] | str | None,
        size: Sizes,
        bits: Bits,
        sparsity: Densities,
        phase: str | None,
    ) -> None:
        self._given, self._phase = given, phase and parse_choice(phase, PHASES, "--phase")
        self._sizes, self.widths, self._densities = parse_sizes(size), parse_bits(bits), parse_sparsity(sparsity)
        factors = parse_weights(weights, len(given))
        self.mix = Mix(list(map(self._network, given)), factors)
        self.layers = [layer for network in self.mix.networks for layer in network.layers]

    def fitted(self, hardware: Hardware, schedule: Schedule | None) -> Hardware:
        """An accelerator as it runs these workloads. Notes the zeros that it leaves unused."""
        if hardware.chips > 1:
            raise UserError(f"explore sizes one chip, and {hardware.name} has {hardware.chips}. Give it one.")
        for network in self.mix.networks:
            for text in checked_for(replace(network, notes=()), hardware).notes:
                note(text)
        hardware = sized_for(hardware, (precision_of(layer, hardware) for layer in self.layers if layer.macs))
        return replace(hardware, schedule=schedule or hardware.schedule)

    def commands(self, more: dict[str, object]) -> str:
        """A YAML comment with the `map` command for each workload. Options without a value are left out."""
        flags = more | {
            "--size": ",".join(f"{name}={size}" for name, size in self._sizes.items()),
            "--bits": ",".join(f"{name}={width}" for name, width in self.widths._asdict().items() if width),
            "--sparsity": str(self._densities),
            "--phase": self._phase,
        }
        words = [word for flag, value in flags.items() if value for word in (flag, str(value))]
        names = (str(workload) if isinstance(workload, str | PathLike) else "WORKLOAD" for workload in self._given)
        lines = (shlex.join(["tilewright", "map", name, *words]) for name in names)
        printable = ("".join(char if char.isprintable() else " " for char in line) for line in lines)
        return "# Its figures come from:\n" + "".join(f"#   {line}\n" for line in printable)

    def _network(self, workload: Workload) -> Network:
        model = None if self._phase else language_model(workload)
        if model and len(model.phases) > 1:
            raise UserError("A language model is explored for one phase. Add --phase prefill or --phase decode.")
        network = load_network(workload, self._sizes, phase=model.phases[0] if model else self._phase)
        return sparsified(with_widths(network, self.widths), self._densities)
