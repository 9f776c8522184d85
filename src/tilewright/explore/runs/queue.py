"""Jobs under way. Their results are stored as they come in."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from itertools import chain
from queue import Empty, SimpleQueue
from typing import NamedTuple

from tilewright.explore.runs import jobs
from tilewright.explore.runs.jobs import Done, Job
from tilewright.explore.runs.store import Store
from tilewright.explore.runs.workers import Workers

_PATIENCE_SECONDS = 1  # between checks that there are still workers


class _Sent(NamedTuple):
    keys: Sequence[tuple[bytes, bytes]]
    then: Callable[[Done], None]


class JobQueue:
    def __init__(self, workers: Workers, store: Store) -> None:
        self._workers, self._store = workers, store
        self._running: dict[Future[Done], _Sent] = {}
        self._finished = SimpleQueue[Future[Done]]()

    def send(self, job: Job, keys: Sequence[tuple[bytes, bytes]], then: Callable[[Done], None]) -> None:
        """`keys` say where the store keeps each of the job's prices."""
        future = self._workers.executor.submit(jobs.run, job, jobs.model_digest())
        self._running[future] = _Sent(keys, then)
        future.add_done_callback(self._finished.put)

    def make_room(self) -> None:
        self._collect(self._workers.slots())

    @contextmanager
    def draining(self) -> Iterator[None]:
        """Wait for all jobs at the end. On Ctrl-C, store those that are done."""
        try:
            yield
            self._collect(1)
        except KeyboardInterrupt:
            self._keep(x for x in self._running if x.done() and not x.cancelled() and not x.exception())
            raise

    def _collect(self, slots: int) -> None:
        """Take in all finished jobs, and wait until fewer than `slots` are left."""
        while len(self._running) >= slots or not self._finished.empty():
            try:
                futures = [self._finished.get(timeout=_PATIENCE_SECONDS)]
            except Empty:
                self._workers.slots()
                continue
            futures += [self._finished.get() for _ in range(self._finished.qsize())]
            self._keep(future for future in futures if not future.exception())
            for future in futures:
                self._running.pop(future).then(future.result())

    def _keep(self, futures: Iterable[Future[Done]]) -> None:
        """In one transaction, so that the slower the disk, the more results share a wait for it."""
        results = (zip(self._running[x].keys, x.result().prices, strict=False) for x in futures)
        self._store.put((*keys, priced) for keys, priced in chain.from_iterable(results))
