"""Where jobs run: in this process, in others on this machine, or on a Dask cluster."""

import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

from tilewright.errors import UserError, install_line

MAX_WORKERS = 1024
_CONNECT_SECONDS = 10
_WAIT_FOR_WORKER_SECONDS = 60


class Workers(NamedTuple):
    executor: Executor
    slots: Callable[[], int]  # the jobs to have sent at a time; a cluster may grow or shrink during a run


class _InThisProcess(Executor):
    """One worker takes one core, and each of its jobs knows the results of all before it."""

    def submit(self, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future = Future[Any]()
        future.set_result(job(*args, **kwargs))
        return future


@contextmanager
def local_workers(count: int) -> Iterator[Workers]:
    if not 1 <= count <= MAX_WORKERS:
        raise UserError(f"--workers is {count}. Give 1 to {MAX_WORKERS:,}.")
    if count == 1:
        yield Workers(_InThisProcess(), lambda: 1)
        return
    executor = ProcessPoolExecutor(count, initializer=_start_worker)
    try:
        yield Workers(executor, lambda: count + 1 + count // 4)
    except BrokenExecutor as error:
        raise UserError(
            "A worker process was killed, perhaps for lack of memory. Try fewer --workers; a store keeps all finished."
        ) from error
    finally:
        executor.shutdown(cancel_futures=True)


def _start_worker() -> None:
    # A fork inherits its parent's garbage. Finalising that, a Dask client for one, can block a job past its time limit.
    gc.freeze()
    _follow_parent()


def _follow_parent() -> None:
    """End at once, and without a word, on Ctrl-C or when the parent is killed."""
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:  # a background job's parent outlives Ctrl-C
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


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
    with client:
        try:
            client.wait_for_workers(1, timeout=_WAIT_FOR_WORKER_SECONDS)
        except TimeoutError as error:
            raise UserError(f"The scheduler has no workers. Start some with `dask worker {address}`.") from error
        try:
            yield Workers(client.get_executor(pure=False), lambda: 2 * max(1, sum(client.nthreads().values())))
        except (CancelledError, KilledWorker, ConnectionError, TimeoutError) as error:
            raise UserError(
                f"The cluster at {address} gave up ({type(error).__name__}). Check its logs and that every worker has "
                "tilewright installed; a store keeps all finished."
            ) from error
