"""Which layers write and read each tensor, and where on the chip it could stay."""

import math
from collections import defaultdict
from collections.abc import Iterator

from tilewright.cost.storage import room_for
from tilewright.hardware import Hardware
from tilewright.mapping import alike, placed, precision_of, route, unit_for
from tilewright.mapping.sparse import storage_in
from tilewright.precision import Precision
from tilewright.workload import Layer, Network, Role


class Uses:
    """`bound` has the tensors that must be whole in the outermost memory before anything reads them.

    Those are caches, parameters, and whatever is touched by an opaque operator, an unknown one or a recurrence.
    The `untiled` are read before their last part is written, as a skip connection is: they may stay, but only whole.
    Layers that cost the same have the same number in `kinds`.
    """

    def __init__(self, network: Network, hardware: Hardware) -> None:
        self.network, self.hardware, self.layers = network, hardware, network.layers
        self.writers: dict[str, list[int]] = defaultdict(list)
        self.readers: dict[str, list[int]] = defaultdict(list)
        self.bound = {"", *(name for name, tensor in network.tensors.items() if tensor.role is Role.CACHE)}
        self.bound.update(tensor for skipped in network.not_modelled for tensor in (*skipped.inputs, *skipped.outputs))
        self._lasts: dict[str, int] = {}
        self.widths: dict[str, int] = {}
        self.scale_bits: dict[str, float] = defaultdict(float)
        self._weights_home = hardware.levels("W")[-1].name
        self._whole: dict[tuple[int, str], bool] = {}
        self._sparse: dict[str, tuple[Layer, str]] = {}
        self.elements = {name: math.prod(tensor.shape) for name, tensor in network.tensors.items()}
        firsts: dict[Layer, int] = {}
        self.kinds = [firsts.setdefault(alike(layer, hardware), place) for place, layer in enumerate(self.layers)]
        self._units = {kind: unit_for(self.layers[kind], hardware) for kind in firsts.values()}
        self._bits = {kind: precision_of(self.layers[kind], hardware) for kind in firsts.values()}
        self._routes = {kind: self._routes_of(kind) for kind in firsts.values()}
        for place, layer in enumerate(network.layers):
            self._note(place, layer)
        self.bound.update(tensor for tensor in list(self.writers) if not self._is_made_here(tensor))
        self.untiled = {x for x, places in self.writers.items() if min(self.readers[x], default=math.inf) <= places[-1]}

    def unit(self, place: int) -> str:
        return self._units[self.kinds[place]]

    def precision(self, place: int) -> Precision:
        return self._bits[self.kinds[place]]

    def home(self, place: int, operand: str) -> str:
        """The memory in which an operand starts or ends unless a plan keeps it on the chip."""
        return self._routes[self.kinds[place]][operand][0]

    def memories(self, place: int, operand: str) -> tuple[str, ...]:
        """Where on the chip an operand could live, from the innermost."""
        return self._routes[self.kinds[place]][operand][1]

    def staging(self, place: int, operand: str) -> str:
        """The memory next to its home in which tiles of an operand could wait; empty without one."""
        return self._routes[self.kinds[place]][operand][2]

    def bits(self, tensor: str) -> int:
        return self.elements[tensor] * self.widths[tensor]

    def room(self, tensor: str, memory: str, elements: int | None = None) -> int:
        """The bits that a tensor, or some of it, takes in a memory that may leave out its zeros."""
        elements = self.elements[tensor] if elements is None else elements
        scales = int(elements * self.scale_bits[tensor]) if memory == self._weights_home else 0
        if tensor not in self._sparse:
            return elements * self.widths[tensor] + scales
        layer, operand = self._sparse[tensor]
        return int(room_for(storage_in(layer, self.hardware, operand, memory), elements)) + scales

    def last(self, tensor: str) -> int:
        return self._lasts[tensor]

    def is_constant(self, tensor: str) -> bool:
        return tensor not in self.network.tensors or self.network.tensors[tensor].constant

    def is_whole(self, place: int, operand: str) -> bool:
        """Whether an operand touches every element of its tensor."""
        if (place, operand) not in self._whole:
            layer, own = self.layers[place], self.layers[place].operands[operand]
            touched = layer.elements(operand) == math.prod(own.extents)
            self._whole[place, operand] = touched and own.view.elements == self.elements[own.tensor]
        return self._whole[place, operand]

    def operands(self, tensor: str, places: range) -> Iterator[tuple[int, str]]:
        """The operands that read a tensor in some of the layers."""
        for place in self.readers[tensor]:
            if place in places:
                yield from ((place, x.name) for x in self.layers[place].inputs if x.tensor == tensor)

    def homes(self, tensor: str) -> list[str]:
        """The memories that could hold an activation from its writers to its last reader, were they large enough."""
        if (
            tensor in self.bound
            or tensor in self.network.outputs
            or not (self.writers[tensor] and self.readers[tensor])
        ):
            return []
        users = [*((place, "O") for place in self.writers[tensor]), *self.operands(tensor, range(len(self.layers)))]
        usable = [self.memories(*user) for user in users]
        return [memory for memory in usable[0] if all(memory in others for others in usable)]

    def _routes_of(self, place: int) -> dict[str, tuple[str, tuple[str, ...], str]]:
        """A home on the chip has one instance, since two layers would spread a tensor over several differently.

        It also holds tensors as they are, not as the array's tiles.
        """
        hardware, routes = self.hardware, {}
        plain = {x.name for x in hardware.memories if hardware.instances(x) == 1 and not (x.whole_tiles or x.folds)}
        layer, array = placed(self.layers[place], hardware, self._units[place])
        for operand in layer.operands:
            *inner, home = (level.memory.name for level in route(layer, array, operand))
            usable = tuple(name for name in inner if name in plain)
            routes[operand] = home, usable, inner[-1] if inner and inner[-1] in plain else ""
        return routes

    def _note(self, place: int, layer: Layer) -> None:
        bits, reads, writes = self.precision(place), layer.reads, layer.writes
        for users, views in ((self.readers, reads), (self.writers, writes)):
            for tensor in dict.fromkeys(view.tensor for view in views):
                users[tensor].append(place)
                self._lasts[tensor] = place
        for name, operand in layer.operands.items():
            if layer.sparsity.of(name).sparse and (name == "O" or operand.tensor not in self.widths):
                self._sparse[operand.tensor] = layer, name
        if layer.scale_bits:
            self.scale_bits[layer.operands["W"].tensor] = layer.scale_bits
        for view in writes:
            self.widths[view.tensor] = bits.O
        for operand in () if layer.opaque else layer.inputs:
            self.widths.setdefault(operand.tensor, bits.of(operand.name))
        for view in (*reads, *writes):
            self.widths.setdefault(view.tensor, bits.W if self.is_constant(view.tensor) else bits.I)
            end = (
                view.offset + 1 + sum([(size - 1) * stride for dim in view.dims for size, stride in dim if stride > 0])
            )
            if end > self.elements.setdefault(view.tensor, end):  # a file may join layers whose sizes differ
                self.elements[view.tensor] = end
        whole = (*reads, *writes) if layer.opaque or layer.repeats > 1 else layer.parameters
        self.bound.update(view.tensor for view in whole)

    def _is_made_here(self, tensor: str) -> bool:
        writers = self.writers[tensor]
        written = sum(view.elements for x in writers for view in self.layers[x].writes if view.tensor == tensor)
        in_order = min(self.readers[tensor], default=math.inf) > writers[0]
        return in_order and written >= self.elements[tensor] and tensor not in self.network.inputs
