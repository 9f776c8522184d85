"""Searching many requests on threads, within one budget.

Work is counted and shared out in rounds, so the answers do not depend on the threads or on how busy the machine is.
"""

import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

from tilewright.cost import evaluate
from tilewright.errors import UserError
from tilewright.plan import Leaf
from tilewright.search.request import Found, Request

if TYPE_CHECKING:
    from tilewright.search.mapper.solver import Solver

TURN = 1e8
MOST_AT_ONCE = 8
NARROW = 0.01  # gaps under this get only a third of the work


class Budget(NamedTuple):
    """Work is in roughly nanoseconds of one core."""

    work: float = math.inf  # for all requests together
    work_each: float = math.inf
    seconds: float = math.inf
    tolerance: float = 0.0  # a gap that is good enough


class Batch:
    """Every request gets a first turn. After that, the turns go to those with the widest gaps."""

    def __init__(
        self, requests: Sequence[Request], budget: Budget, threads: int, progress: Callable[[int, int], None] | None
    ) -> None:
        self.requests, self.budget, self.threads, self.progress = requests, budget, threads, progress
        self.answers: dict[int, Leaf | UserError] = {}
        self.solvers: dict[int, Solver] = {}
        self.spent = [0.0] * len(requests)
        self.deadline = time.monotonic() + budget.seconds
        self.lock = threading.Lock()
        self.abandoned = False
        self.helpers = ThreadPoolExecutor(threads - 1) if threads > 1 else None

    def solve(self) -> list[Leaf | UserError]:
        alarm = threading.Timer(min(self.budget.seconds, threading.TIMEOUT_MAX), self._halt)
        try:
            if self.budget.seconds < math.inf:
                alarm.start()
            self._share_out()
        except BaseException:
            self.abandoned = True  # so that Ctrl-C does not wait for the other threads' layers
            self._halt()
            raise
        finally:
            alarm.cancel()
            if self.helpers:
                self.helpers.shutdown()
        return [self.answers[number] for number in range(len(self.requests))]

    def _share_out(self) -> None:
        budget, count = self.budget, len(self.requests)
        shared = budget.work < math.inf or budget.seconds < math.inf
        first = min(TURN, budget.work / 2 / max(count, 1), 1e9 * budget.seconds / 2 / max(count, 1))
        self._on_threads(lambda number: self._turn(number, first if shared else math.inf), range(count))
        while self.solvers and sum(self.spent) < budget.work:
            gaps = {number: solver.gap for number, solver in sorted(self.solvers.items())}
            widest = sorted(gaps, key=lambda number: -gaps[number])[:MOST_AT_ONCE]
            if gaps[widest[0]] < NARROW and sum(self.spent) > budget.work / 3:
                break
            chosen = [number for number in widest if gaps[number] >= min(gaps[widest[0]] / 2, 0.1)]
            self._on_threads(lambda number: self._turn(number, TURN), chosen)
        self._on_threads(lambda number: self._answer(number, self.solvers[number].conclude()), sorted(self.solvers))

    def _on_threads(self, job: Callable[[int], None], numbers: Iterable[int]) -> None:
        """Helpers that find nothing left to take are free to work on the layers that are still running."""
        waiting = list(numbers)[::-1]

        def work() -> None:
            while True:
                with self.lock:
                    if not waiting or self.abandoned:
                        return
                    number = waiting.pop()
                try:
                    job(number)
                except UserError as error:
                    self._record(number, error)

        helpers = min(self.threads, len(waiting)) - 1
        futures = [self.helpers.submit(work) for _ in range(helpers)] if self.helpers else []
        work()
        for future in futures:
            future.result()

    def _turn(self, number: int, work: float) -> None:
        from tilewright.search.mapper.solver import Solver

        request, most = self.requests[number], self.budget.work_each
        if request.constraints.mapping:
            return self._answer(number, Found(request.constraints.mapping, 0.0, 1))
        solver = self.solvers.get(number) or Solver(
            request, helpers=self.helpers, tolerance=self.budget.tolerance, work=most
        )
        with self.lock:
            self.solvers[number], solver.workers.deadline = solver, self.deadline
        if not solver.advance(min(work, most - solver.spent)) or solver.spent >= most:
            self._answer(number, solver.conclude())
        self.spent[number] = solver.spent
        return None

    def _answer(self, number: int, found: Found) -> None:
        self._record(number, leaf_of(self.requests[number], found))

    def _record(self, number: int, answer: Leaf | UserError) -> None:
        with self.lock:
            self.answers[number] = answer
            self.solvers.pop(number, None)
            if self.progress:
                self.progress(len(self.answers), len(self.requests))

    def _halt(self) -> None:
        """The kernels read no clock, so they have to be told when time is up."""
        with self.lock:
            self.deadline = -math.inf
            for solver in self.solvers.values():
                solver.halt()


def leaf_of(request: Request, found: Found) -> Leaf:
    cost = evaluate(request.layer, request.hardware, found.mapping)
    return Leaf(request.layer, found.mapping, cost, found.gap, found.priced)
