"""Timeloop's architectures as one chain of stages, from the outermost memory to the MACs."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from tilewright.errors import UserError, listing, located, note
from tilewright.formats.documents import TAG
from tilewright.formats.timeloop.expressions import worked_out

MAX_STAGES = 256
_RANGE = re.compile(r"\[([^\[\]]+?)\.\.([^\[\]]+)\]")
_MEMORIES = ("dram", "sram", "regfile", "smartbuffer", "storage")  # Timeloop goes by these parts of a class's name
_NODE_KEYS = {
    *(TAG, "name", "class", "subclass", "attributes", "spatial", "constraints", "sparse_optimizations", "enabled"),
    *(
        "required_actions",
        "area_scale",
        "energy_scale",
        "area_share",
        "networks",
        "nodes",
        "version",
        "local",
        "subtree",
    ),
    *("primitive_components", "actions"),
}


class Scope(Mapping[str, Any]):
    """Attributes over those of the containers around them. A formula is worked out only when it is needed."""

    def __init__(self, written: Mapping[Any, Any], outer: "Scope | None" = None) -> None:
        self.written = {str(key).replace("-", "_"): value for key, value in written.items() if value is not None}
        self.outer = outer
        self._open: set[str] = set()
        self._values: dict[str, Any] = {}

    def __iter__(self) -> Iterator[str]:
        return iter({*self.written, *(self.outer or ())})

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, key: object) -> bool:
        return (key in self.written and key not in self._open) or (self.outer is not None and key in self.outer)

    def __getitem__(self, key: str) -> Any:
        """In `width: width * 2` the second is the outer one. A word that is no name stands for itself."""
        if key not in self.written or key in self._open:
            if self.outer is None:
                raise KeyError(key)
            return self.outer[key]
        if key not in self._values:
            value = self.written[key]
            self._open.add(key)
            try:
                is_word = not isinstance(value, str) or (re.fullmatch(r"[\w. ]+", value) and value not in self)
                self._values[key] = value if is_word and not _is_path(value, self) else worked_out(value, self)
            finally:
                self._open.remove(key)
        return self._values[key]

    def number(self, *keys: str) -> float | None:
        """The first of these attributes that is given."""
        if (key := next((key for key in keys if key in self), None)) is None:
            return None
        with located(key):
            value = self[key]
            value = worked_out(value, self) if isinstance(value, str) else value
            if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 2**63:
                raise UserError(f"{str(value)[:40]} is no size. Give a number of zero or more.")
        return value

    def count(self, *keys: str) -> int | None:
        if (value := self.number(*keys)) is not None and (value < 1 or value != int(value)):
            raise UserError(f"{next(x for x in keys if x in self)} is {value}. Give a whole number of 1 or more.")
        return None if value is None else int(value)


def _is_path(value: object, scope: Scope) -> bool:
    return isinstance(value, str) and value.partition(".")[0] in scope


@dataclass(frozen=True)
class Stage:
    """A memory, the MAC, or a mesh that copies all that follows it."""

    name: str
    kind: Literal["memory", "mesh", "mac"]
    axes: tuple[tuple[str, int], ...] = ()  # of a mesh: the name and the size of X and of Y
    component: str = ""  # its class and subclass, in lower case
    attributes: Scope = field(default_factory=lambda: Scope({}))
    node: Mapping[str, Any] = field(default_factory=dict)  # as written, with constraints and sparse_optimizations
    branch: int = 0  # shared by the stages in one branch of a !Parallel

    @property
    def is_empty(self) -> bool:
        """Such a memory stands only between two meshes."""
        return "dummy" in self.component or any(self.attributes.written.get(key) == 0 for key in ("entries", "depth"))


def mesh(name: str, x: int, y: int) -> Stage:
    """The front end calls the mesh of a container PE `inter_PE_spatial`."""
    label = plain_name(name)
    return Stage(name, "mesh", ((f"{label}_x", x), (f"{label}_y", y)))


def plain_name(name: str) -> str:
    return match[1] if (match := re.fullmatch(r"inter_(.+)_spatial", name)) else name


def short_name(name: object) -> str:
    """Accelergy calls a component `system.PE[0..167].spad`."""
    return _RANGE.sub("", str(name)).rpartition(".")[2]


def read_stages(architecture: object, variables: Scope) -> list[Stage]:
    written = _keys(architecture, "architecture")
    walk = _Walk(variables)
    if "nodes" in written:
        walk.nodes(written["nodes"], 0)
    elif "storage" in written:
        walk.tree(_tree_of_lists(written), variables, 1)
    else:
        walk.tree(written, variables, 1)
    stages = walk.stages if "nodes" in written else _with_meshes(walk.stages, walk.instances)
    if walk.unpriced:
        note(f"Not modelled, since they neither store nor compute: {listing(walk.unpriced)}.")
    macs = [stage.name for stage in stages if stage.kind == "mac"]
    if len(macs) > 1:
        raise UserError(f"it has several compute units, {listing(macs)}, and Timeloop maps onto one. Keep one.")
    if not macs:
        raise UserError("this Timeloop architecture has no compute unit. End it with a component of class intmac.")
    if not any(stage.kind == "memory" for stage in stages):
        raise UserError("this Timeloop architecture has no memory. Start it with a component of class DRAM.")
    return stages


class _Walk:
    def __init__(self, variables: Scope) -> None:
        self.components = self.scope = Scope({}, variables)
        self.stages: list[Stage] = []
        self.instances: dict[str, int] = {}
        self.unpriced: list[str] = []
        self.branches = 0

    def nodes(self, nodes: object, branch: int, parallel: bool = False) -> None:
        """Version 0.4: a container holds all that follows it."""
        for node in _entries(nodes, "nodes"):
            self.branches += parallel
            own = self.branches if parallel else branch
            tag = node.get(TAG) or (
                "Hierarchical" if "nodes" in node else "Component" if "class" in node else "Container"
            )
            if tag in ("Hierarchical", "Parallel", "Pipelined"):
                self.nodes(node.get("nodes", []), own, tag == "Parallel")
            elif tag in ("Container", "Component"):
                with located(str(node.get("name") or f"!{tag}")):
                    self._leaf(node, tag == "Container", own)
            elif tag != "Nothing":
                raise UserError(f"!{tag} is no node of Timeloop's. Use !Container, !Component or !Parallel.")

    def _leaf(self, node: dict[str, Any], container: bool, branch: int) -> None:
        name, scope = _name(node), Scope(_keys(node.get("attributes"), "attributes"), self.scope)
        if not Scope({"enabled": node.get("enabled", True)}, scope)["enabled"]:
            return
        written = _keys(node.get("spatial"), "spatial")
        if unknown := written.keys() - {"meshX", "meshY"}:
            raise UserError(f"spatial has the key {listing(unknown)}. Give meshX and meshY.")
        spatial = Scope({"meshX": 1, "meshY": 1} | written, scope)
        x, y = spatial.count("meshX") or 1, spatial.count("meshY") or 1
        self.components.written.setdefault(name, {"attributes": scope, "spatial": spatial})
        if container or x * y > 1:
            self._add(replace(mesh(name, x, y), attributes=scope, node=node if container else {}, branch=branch))
        if container:
            self.scope = scope
        else:
            self._component(name, node, scope, branch)

    def tree(self, node: dict[str, Any], outer: Scope, copies: int) -> None:
        """Up to version 0.3: a tree, in which a name like `PE[0..167]` makes copies."""
        scope = Scope(_keys(node.get("attributes"), "attributes"), outer)
        for part in _entries(node.get("local"), "local"):
            with located(name := short_name(_name(part))):
                own = Scope(_keys(part.get("attributes"), "attributes"), scope)
                self.instances[name] = own.count("instances") or copies * _copies(_name(part), own)
                if part.get("enabled", True):
                    self._component(name, part, own, 0)
        if len(subtrees := _entries(node.get("subtree"), "subtree")) > 1:
            raise UserError(
                f"it branches into {listing(map(_name, subtrees))}, and Timeloop maps one subtree. Keep one."
            )
        for subtree in subtrees:
            self.tree(subtree, scope, copies * _copies(_name(subtree), scope))

    def _component(self, name: str, node: dict[str, Any], scope: Scope, branch: int) -> None:
        kind = str(node.get("class") or node.get("subclass") or "").lower()
        if not kind:
            raise UserError("its class is missing. Give one such as SRAM or intmac.")
        stage = Stage(name, "memory", (), f"{kind} {node.get('subclass') or ''}".lower(), scope, node, branch)
        if any(part in kind for part in _MEMORIES):
            self._add(stage)
        elif "mac" in kind or "compute" in kind:
            self._add(replace(stage, kind="mac"))
        elif kind != "nothing":
            self.unpriced.append(name)

    def _add(self, stage: Stage) -> None:
        if len(self.stages) >= MAX_STAGES:
            raise UserError(f"there are more than {MAX_STAGES} components. Use fewer.")
        self.stages.append(stage)


def _with_meshes(stages: list[Stage], instances: dict[str, int]) -> list[Stage]:
    """Each component counts its copies in the whole chip. A mesh bears the name of the memory that feeds it."""
    chain: list[Stage] = []
    above, outer = None, (1, 1)
    # Accelergy lists components in any order, and needs no mesh: one that any of as many copies gives will do.
    shaped = {instances[x.name]: x.attributes for x in stages if "meshX" in x.attributes or "meshY" in x.attributes}
    for stage in sorted(stages, key=lambda stage: (stage.kind == "mac", instances[stage.name], _depth(stage))):
        with located(stage.name):
            count = instances[stage.name]
            own = "meshX" in stage.attributes or "meshY" in stage.attributes
            shape = stage.attributes if own else shaped.get(count, stage.attributes)
            y = shape.count("meshY")
            x = shape.count("meshX") or max(count // (y or outer[1]), 1)
            if x * (y := y or count // x) != count or x % outer[0] or y % outer[1]:
                raise UserError(
                    f"its {count} copies, as a mesh of {x} × {y}, do not divide among the {outer[0]} × {outer[1]} "
                    "of the level above. Correct meshX or the range in its name."
                )
        if (x, y) != outer:
            chain.append(mesh(above or stage.name, x // outer[0], y // outer[1]))
        chain.append(stage)
        above, outer = stage.name, (x, y)
    return chain


def _depth(stage: Stage) -> int:
    return _RANGE.sub("", str(stage.node["name"])).count(".")


def _tree_of_lists(written: dict[str, Any]) -> dict[str, Any]:
    """The oldest form lists `storage` from the innermost, beside `arithmetic`."""
    levels = [(level, str(level.get("technology", "storage"))) for level in _entries(written["storage"], "storage")]
    parts = [*reversed(levels), (_keys(written.get("arithmetic"), "arithmetic"), "compute")]
    return {"local": [{"name": x.get("name", "mac"), "class": kind, "attributes": x} for x, kind in parts]}


def _copies(name: str, scope: Scope) -> int:
    bounds = [Scope({"first": first, "last": last}, scope) for first, last in _RANGE.findall(name)]
    counts = [int(x.number("last") or 0) - int(x.number("first") or 0) + 1 for x in bounds]
    if min(counts, default=1) < 1:
        raise UserError(f"the range in {name} is empty. Write it like PE[0..15].")
    return math.prod(counts)


def _name(node: dict[str, Any]) -> str:
    if unknown := [key for key in node if key not in _NODE_KEYS and "ignore" not in str(key)]:
        raise UserError(f"the key {unknown[0]} is unknown. Attributes go under `attributes`.")
    if not isinstance(node.get("name"), str | int):
        raise UserError("a node has no name. Give it one.")
    return str(node["name"])


def _keys(value: object, what: str) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise UserError(f"{what} is {str(value)[:40]}. Give keys with values, as `key: value`.")
    return value or {}


def _entries(value: object, what: str) -> list[dict[str, Any]]:
    if not isinstance(value, list | None):
        raise UserError(f"{what} is no list. Start each of its entries with a dash.")
    return [_keys(entry, f"an entry of {what}") for entry in value or ()]
