"""The one record that every kernel gets a pointer to."""

from collections.abc import Sequence
from typing import Annotated

from tilewright.cost.arithmetic import Arithmetic
from tilewright.cost.traffic import Nest, Side
from tilewright.search.records.bounds import Conflicts, Floors
from tilewright.search.records.limits import (
    MAX_AXES,
    MAX_EDGES,
    MAX_LEVELS,
    MAX_STATES,
)
from tilewright.search.records.problem import Edge, Goal, LoopState, Memories, MemoWindow, OperandState, Ports, Space
from tilewright.search.records.progress import Budget, CurrentCandidate, Frame, Incumbent, Lattice, State, Survey, Sweep
from tilewright.workload.layer import MAX_LOOPS


class Search(Nest):
    """One layer on one accelerator, the candidate being worked on, and the best mapping so far."""

    dims: Annotated[Sequence[LoopState], MAX_LOOPS + 1]
    windows: Annotated[Sequence[MemoWindow], MAX_LOOPS]
    unrolled: Annotated[Sequence[Annotated[list[int], MAX_AXES]], MAX_LOOPS + 1]
    sides: Annotated[Sequence[Side], 12 * (MAX_LEVELS + 1)]
    operands: Annotated[list[OperandState], 3]
    edges: Annotated[list[Edge], MAX_EDGES]
    edge_count: int
    arithmetic: Arithmetic
    memories: Memories
    ports: Ports
    space: Space
    goal: Goal
    version: int

    survey: Survey
    candidate: CurrentCandidate
    floors: Floors
    conflicts: Conflicts
    lattice: Lattice
    states: Annotated[list[State], MAX_STATES]
    state_count: int
    sweep: Sweep
    frames: Annotated[list[Frame], 3 * MAX_LEVELS + 1]
    budget: Budget
    incumbent: Incumbent
