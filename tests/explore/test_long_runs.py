import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import pytest
from explore_cases import small_network, small_space

import tilewright
from tilewright.errors import UserError
from tilewright.explore.runs import workers

# Explores with a store, and sends a signal to its own process group once a third of the designs are settled.
INTERRUPTED = """
import os, signal, sys, time, tilewright
signal.signal(signal.SIGINT, signal.default_int_handler)  # the tests may run as a background job, which ignores it
from explore_cases import small_network, small_space

def progress(done, total):
    if done > total // 3:
        os.killpg(0, int(sys.argv[2])) if sys.argv[3] == "group" else os.kill(os.getpid(), int(sys.argv[2]))
        time.sleep(60)

tilewright.explore(small_network(), small_space(), 1, store=sys.argv[1], workers=2, progress=progress)
"""
UNGUARDED = """
import os, tilewright
from explore_cases import small_network, small_space
print("started")
os.register_at_fork(before=lambda: print("forked"))
print(len(tilewright.explore(small_network(), small_space(), 1, workers=2).pareto))
"""
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}


def explore(**options):
    return tilewright.explore(small_network(), **{"space": small_space(), "area": 1} | options)


@cache
def front():
    return explore(workers=1).pareto


def test_a_finished_run_is_recalled_without_mapping(tmp_path):
    first, second = (explore(store=tmp_path / "store.db") for _ in range(2))
    assert first.pareto == second.pareto == front()
    assert (first.layers_recalled, second.layers_mapped) == (0, 0)


@pytest.mark.parametrize(
    "change",
    [
        {"objective": "energy"},
        {"bits": "W=4"},
        {"time_limit": 5},
        {"space": small_space(dram={"width": "32 bit", "energy": "257 pJ"})},
        {"space": small_space(unrollings=[["filters", "positions"]])},
    ],
)
def test_nothing_is_recalled_once_anything_that_it_depends_on_has_changed(tmp_path, change):
    explore(store=tmp_path / "store.db", area=0.004)
    assert explore(store=tmp_path / "store.db", area=0.004, **change).layers_recalled == 0


def test_other_areas_recall_the_same_prices(tmp_path):
    def space(area):
        memory = {"size": "256 B", "width": "32 bit", "area": area}
        return small_space(arrays="2x2", pool={"outside_pe": memory}, mac={"energy": "1 pJ", "area": area})

    first, second = (explore(store=tmp_path / "store.db", space=space(x), workers=1) for x in ("1 um2", "2 um2"))
    assert (second.layers_mapped, second.layers_recalled) == (0, first.layers_mapped)
    assert [point[:3] for point in second.pareto] == [(2 * x.area_mm2, x.energy_pj, x.cycles) for x in first.pareto]


@pytest.mark.parametrize(("stop", "whom"), [(signal.SIGINT, "group"), (signal.SIGKILL, "parent")])
def test_an_interrupted_run_resumes_and_leaves_no_worker_behind(tmp_path, stop, whom):
    store = tmp_path / "store.db"
    command = [sys.executable, "-c", INTERRUPTED, str(store), str(int(stop)), whom]
    # The pipes close, and `run` returns, only when the workers have gone too.
    run = subprocess.run(command, env=ENVIRONMENT, start_new_session=True, capture_output=True, timeout=120)
    assert run.returncode == -stop, run.stderr
    resumed = explore(store=store)
    assert resumed.pareto == front()
    assert resumed.layers_recalled > 0 and resumed.layers_mapped > 0


def test_progress_rises_to_the_number_of_designs():
    seen = []
    result = explore(progress=lambda done, total: seen.append((done, total)))
    assert seen == sorted(seen) and seen[-1] == (result.considered, result.considered)


def test_a_script_needs_no_guard_and_forks_no_thread(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED)
    run = subprocess.run([sys.executable, tmp_path / "script.py"], env=ENVIRONMENT, capture_output=True, text=True)
    assert (run.stdout, run.stderr) == (f"started\n{len(front())}\n", "")


def test_a_killed_worker_is_named():
    with pytest.raises(UserError, match="A worker process was killed"), workers.local_workers(2) as pool:
        pool.executor.submit(os._exit, 1).result()


@contextmanager
def dask(folder, *arguments):
    command = [str(Path(sys.executable).with_name("dask")), *arguments, "--host", "127.0.0.1", "--no-dashboard"]
    with subprocess.Popen([*command, "--dashboard-address", "127.0.0.1:0"], cwd=folder) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def cluster(folder, count):
    """The address, and the processes of the scheduler and of each worker."""
    from distributed import Client

    card = folder / "scheduler.json"
    with ExitStack() as stack:
        scheduler = stack.enter_context(dask(folder, "scheduler", "--port", "0", "--scheduler-file", str(card)))
        for _ in range(600):
            if card.exists() and card.read_text().rstrip().endswith("}"):
                break
            time.sleep(0.1)
        address = json.loads(card.read_text())["address"]
        worker = ("worker", address, "--nthreads", "1", "--no-nanny")
        started = [stack.enter_context(dask(folder, *worker)) for _ in range(count)]
        with Client(address) as client:
            client.wait_for_workers(count, timeout=60)
        yield address, scheduler, *started


def killing(victim):
    return lambda done, total: done > total // 3 and victim.kill()


@pytest.mark.extras
def test_a_dask_cluster_finds_the_same_front_though_a_worker_is_killed(tmp_path):
    with cluster(tmp_path, 2) as (address, _, victim, _):
        result = explore(scheduler=address, progress=killing(victim))
        assert victim.wait(10) == -signal.SIGKILL
    assert result.pareto == front()
    with pytest.raises(UserError, match="Cannot reach a Dask scheduler"):
        explore(scheduler=address.replace("tcp", "nonsense"))


@pytest.mark.extras
@pytest.mark.parametrize(("victim", "message"), [(0, "scheduler at .* is lost"), (1, "has had no workers for 2 s")])
def test_a_lost_scheduler_or_last_worker_is_named_and_the_store_resumes(tmp_path, monkeypatch, caplog, victim, message):
    monkeypatch.setattr(workers, "WAIT_FOR_WORKER_SECONDS", 2)
    with cluster(tmp_path, 1) as (address, *processes), pytest.raises(UserError, match=message):
        explore(scheduler=address, store=tmp_path / "store.db", progress=killing(processes[victim]))
    assert "Traceback" not in caplog.text
    resumed = explore(store=tmp_path / "store.db")
    assert resumed.pareto == front() and resumed.layers_recalled > 0
