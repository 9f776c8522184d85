import re
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

import tilewright
from tilewright.errors import UserError
from tilewright.explore.runs import jobs
from tilewright.explore.runs.jobs import UNFIT, Priced
from tilewright.explore.runs.store import digest, open_store

PRICES = {b"a": Priced(0.1 + 0.2, 2**70, 0.25), b"b": UNFIT}


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "it's a store?.db"
    with open_store(path) as store:
        for number in range(200):
            store.put((digest(number), layer, priced) for layer, priced in PRICES.items())
        store.put([(digest("one of its kind"), b"a", Priced(1.0, 1, 0.125))])
    return path


def run_sql(path, statement):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(statement)


def assert_refused_and_untouched(path, message):
    before = path.read_bytes()
    with pytest.raises(UserError, match=message), open_store(path):
        pass
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_results_come_back_exactly(path):
    with open_store(path) as store:
        assert store.get(digest(7)) == PRICES
        assert store.get(digest("7")) == {}


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[: len(content) // 2],
        lambda content: content[:4096] + b"\xff" * 4096 + content[8192:],
        # One row, with any stale copies of it that SQLite has left in free space.
        lambda content: content.replace(b"0.125", b"0.725"),
        lambda content: content.replace(b"0.125", b"\xff\xfe\xfd\xfc\xfb"),
        lambda content: b"my notes\n" * 100,
        lambda content: b"x",
    ],
)
def test_a_damaged_store_is_refused_and_left_as_it_is(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    assert_refused_and_untouched(path, "is damaged or is no store")


def test_a_newer_store_is_refused_and_left_as_it_is(path):
    run_sql(path, "PRAGMA user_version = 2")
    assert_refused_and_untouched(path, "has format 2 and this version reads format 1")


def test_another_program_s_database_is_refused_and_left_as_it_is(tmp_path):
    run_sql(tmp_path / "other.db", "CREATE TABLE results (x); PRAGMA user_version = 1")
    assert_refused_and_untouched(tmp_path / "other.db", "another program's database")


def test_runs_that_start_together_share_one_new_store(tmp_path):
    def run(path, barrier, number):
        barrier.wait()
        with open_store(path) as store:
            store.put([(b"design", bytes([number]), UNFIT)])

    for turn in range(12):
        path, barrier = tmp_path / f"{turn}.db", threading.Barrier(4)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(partial(run, path, barrier), range(4)))
        with open_store(path) as store:
            assert len(store.get(b"design")) == 4


def test_a_store_needs_no_shared_memory(path):
    """Bytes 18 and 19 of an SQLite file are 2 with a write-ahead log, which a network file system cannot keep."""
    assert path.read_bytes()[18:20] == b"\1\1"
    run_sql(path, "PRAGMA journal_mode = WAL")
    with open_store(path) as store:
        assert store.get(digest(7)) == PRICES
    assert path.read_bytes()[18:20] == b"\1\1"


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(UserError, match=r"Cannot use the store .*missing"), open_store(tmp_path / "missing" / "x.db"):
        pass


def test_the_model_s_digest_changes_with_every_module_that_a_price_comes_from(tmp_path, monkeypatch):
    package = tmp_path / "tilewright"
    shutil.copytree(Path(tilewright.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__", "presets"))
    monkeypatch.setattr(jobs, "files", lambda name: package)
    waiting, digests = ["explore.runs.jobs"], {jobs.model_digest.__wrapped__()}
    seen = {*waiting, "errors", "units", "explore.search.incumbents"}  # these word messages, or only stop a job early
    while waiting:
        path = package.joinpath(*waiting.pop().split("."))
        path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
        source = path.read_text(encoding="utf-8")
        path.write_text(source + "\n", encoding="utf-8")
        edited = jobs.model_digest.__wrapped__()
        assert edited not in digests, path
        digests.add(edited)
        waiting += set(re.findall(r"from tilewright\.(\S+) import", source)) - seen
        seen.update(waiting)
    assert {"cost.boundary", "search.mapper.solver"} <= seen
