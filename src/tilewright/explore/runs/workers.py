"""Where jobs run: in this process, in others on this machine, or on a Dask cluster."""

import gc
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import contextmanager
from typing import Any, NamedTuple

from tilewright import search
from tilewright.errors import UserError, install_line
from tilewright.search.network import cores

MAX_WORKERS = 1024
WAIT_FOR_WORKER_SECONDS = 30
_CONNECT_SECONDS = 10
_ALONE_SECONDS = 1.0  # about what a worker takes to start
_RESUME = "A store keeps all that is finished, and the same command resumes."


class Workers(NamedTuple):
    """`slots()` gives the jobs to have sent at a time, and raises a UserError if nobody is left to run them."""

    executor: Executor
    slots: Callable[[], int]
    cores: int  # at the start


class _Local(Executor):
    """Runs jobs in this process until they have taken `patience` seconds, and then in `count` others.

    loky starts fresh interpreters, so no thread is forked, and unlike `multiprocessing` it runs no script again.
    """

    def __init__(self, count: int, patience: float) -> None:
        self._count, self._patience = count, patience
        self._pool: Any = None

    def slots(self) -> int:
        return self._count + 1 + self._count // 4 if self._patience <= 0 else 1

    def submit(self, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if self._patience > 0:
            future, start = Future[Any](), time.perf_counter()
            future.set_result(job(*args, **kwargs))
            self._patience -= time.perf_counter() - start
            return future
        if self._pool is None:
            from loky import ProcessPoolExecutor

            self._pool = ProcessPoolExecutor(self._count, initializer=_start_worker, initargs=(os.getpid(),))
        return self._pool.submit(job, *args, **kwargs)  # type: ignore[no-any-return]

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if self._pool:
            self._pool.shutdown(wait, kill_workers=True)


@contextmanager
def local_workers(count: int | None = None) -> Iterator[Workers]:
    """Without a count there is one for each core, started only once the run proves long enough to gain by them."""
    if count is not None and not 1 <= count <= MAX_WORKERS:
        raise UserError(f"--workers is {count}. Give 1 to {MAX_WORKERS:,}.")
    processes = count or cores()
    with _Local(processes, float("inf") if processes == 1 else 0 if count else _ALONE_SECONDS) as executor:
        try:
            yield Workers(executor, executor.slots, processes)
        except BrokenExecutor as error:
            raise UserError(
                f"A worker process was killed, perhaps for lack of memory. Try fewer --workers. {_RESUME}"
            ) from error


def _start_worker(parent: int) -> None:
    """A worker ends without a word on Ctrl-C or when its parent is killed."""
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:  # a background job's parent outlives Ctrl-C
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    search.prepare()
    gc.freeze()  # loky collects every second, and would walk through all of Numba each time


@contextmanager
def cluster_workers(address: str) -> Iterator[Workers]:
    """The scheduler runs a lost worker's jobs again elsewhere."""
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise UserError(f"--scheduler needs Dask. {install_line('dask')}") from error
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UserError(
            f"Cannot reach a Dask scheduler at {address}: {error}. Check that it runs, and write it as tcp://HOST:PORT."
        ) from error

    def slots() -> int:
        deadline = time.monotonic() + WAIT_FOR_WORKER_SECONDS
        while not (threads := sum(client.nthreads().values())):
            if time.monotonic() > deadline:
                raise UserError(
                    f"The scheduler has had no workers for {WAIT_FOR_WORKER_SECONDS} s. "
                    f"Start some with `dask worker {address}`. {_RESUME}"
                )
            time.sleep(0.2)
        return 2 * int(threads)

    with _silenced("distributed.client"), client:
        try:
            yield Workers(client.get_executor(pure=False), slots, slots() // 2)
        except KilledWorker as error:
            raise UserError(
                f"A job has ended several workers at {address}. Check their logs and their memory. {_RESUME}"
            ) from error
        except Exception as error:
            # Dask reports a lost scheduler in many ways, some of them plain Exceptions.
            if client.status == "running" and not isinstance(error, CancelledError | OSError):
                raise
            raise UserError(f"The scheduler at {address} is lost. Start it and its workers again. {_RESUME}") from error


@contextmanager
def _silenced(name: str) -> Iterator[None]:
    """Dask logs a traceback for each request that a lost scheduler leaves unanswered."""
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
