"""Finished results in SQLite, each under a digest of all that it depends on."""

import hashlib
import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from tilewright.errors import UserError
from tilewright.explore.runs.jobs import Priced, model_digest
from tilewright.formats.documents import Source
from tilewright.hardware import Hardware, Memory
from tilewright.mapping import route
from tilewright.search import Objective
from tilewright.workload import Layer

FORMAT = 1
_APPLICATION_ID = int.from_bytes(b"tlwr")
_WAIT_SECONDS = 120  # for another run's lock, which it holds while it checks the whole file
_SCHEMA = (
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
    """CREATE TABLE results (
        design BLOB NOT NULL, layer BLOB NOT NULL, result TEXT NOT NULL, checksum INTEGER NOT NULL,
        PRIMARY KEY (design, layer)
    ) WITHOUT ROWID""",
)


def digest(*parts: object) -> bytes:
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=16).digest()


def design_key(hardware: Hardware, objective: Objective, seconds: float | None) -> bytes:
    """Covers every field but the accelerator's name, areas and leakage, which change no layer's price."""
    units = tuple(unit._replace(area_mm2=0.0, leakage_mw=0.0) for unit in hardware.vector_units)
    static = dict.fromkeys(("mac_area_mm2", "mac_leakage_mw", "rest_leakage_mw"), 0.0)
    rest = replace(hardware, name="", memories=(), vector_units=units, **static)  # type: ignore[arg-type]
    return digest(
        model_digest(), objective, seconds and float(seconds), repr(rest), *map(_described, hardware.memories)
    )


def needs_weights(layer: Layer, hardware: Hardware) -> bool:
    """Whether a layer meets the memories for weights. The second input of an addition mostly goes the first's way."""
    if layer.is_product or layer.parameters:
        return True
    return "W" in layer.operands and route(layer, hardware, "W")[0].travels_as == "W"


def without_weights(hardware: Hardware) -> Hardware:
    """All that a layer such as pooling meets of an accelerator, in a form that many designs have in common."""
    # Even the weights' folds change every layer's systolic fill, and a vector unit knows its memory by name.
    if hardware.vector_units or any(memory.folds for memory in hardware.memories):
        return hardware
    kept = tuple(_without_weights(memory) for memory in hardware.memories if memory.operands != ("W",))
    axes = tuple(axis._replace(dataflow=None) for axis in hardware.axes)
    return replace(hardware, axes=axes, memories=_anonymous(kept))


@lru_cache(maxsize=2**12)
def _anonymous(memories: tuple[Memory, ...]) -> tuple[Memory, ...]:
    """Names tell of the operands, and the order within a tier means nothing."""
    tiers = Hardware("", (), memories, 0).tiers()
    return tuple(replace(x, name="") for x in sorted(memories, key=lambda x: (tiers[x.name], x.operands)))


@lru_cache(maxsize=2**12)
def _without_weights(memory: Memory) -> Memory:
    ports = (x._replace(name="", carries=frozenset(y for y in x.carries if y[0] != "W")) for x in memory.ports)
    operands = tuple(operand for operand in memory.operands if operand != "W")
    return replace(memory, operands=operands, ports=tuple(port for port in ports if port.carries))


@lru_cache(maxsize=2**12)
def _described(memory: Memory) -> str:
    """Sets are sorted, since their order changes from run to run."""
    ports = [(*port._replace(carries=frozenset()), sorted(port.carries)) for port in memory.ports]
    return repr((replace(memory, ports=(), area_mm2=0.0, leakage_mw=0.0, node_nm=None), ports))


class Store:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def get(self, design: bytes) -> dict[bytes, Priced]:
        """All of a design's results, by layer."""
        rows = self._database.execute("SELECT layer, result FROM results WHERE design = ?", (design,))
        return {layer: Priced(*json.loads(result)) for layer, result in rows}

    def put(self, results: Iterable[tuple[bytes, bytes, Priced]]) -> None:
        """Each is a design, a layer and its price. Once this returns, they outlive the process."""
        rows = [(design, layer, json.dumps(priced)) for design, layer, priced in results]
        with self._database:
            self._database.executemany(
                "INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?)", [(*row, _checksum(*row)) for row in rows]
            )


@contextmanager
def open_store(path: Source | None) -> Iterator[Store]:
    """The store in a file, which is made if need be, or else one that ends with the run."""
    try:
        name = ":memory:" if path is None else Path(path).absolute()
        with closing(sqlite3.connect(name, timeout=_WAIT_SECONDS)) as database:
            if _is_new(database):
                _create(database, path)
            _check(database, name)
            # Earlier versions kept a write-ahead log, which needs shared memory and so fails on a network file system.
            # While another run has the file open, it has to stay as it is.
            with suppress(sqlite3.OperationalError):
                database.execute("PRAGMA journal_mode = DELETE")
            yield Store(database)
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorname", "SQLITE_ERROR") in ("SQLITE_NOTADB", "SQLITE_CORRUPT", "SQLITE_ERROR"):
            raise _damaged(path, str(error)) from error
        raise UserError(f"Cannot use the store {path}: {error}. Check its folder, its rights and the disk.") from error


def _is_new(database: sqlite3.Connection) -> bool:
    return not (
        database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0] or _pragma(database, "user_version")
    )


def _create(database: sqlite3.Connection, path: Source | None) -> None:
    """Of several runs that find the file new, the first to lock it makes the table."""
    with database:
        database.execute("BEGIN IMMEDIATE")
        if _is_new(database):
            # SQLite takes a file of one byte for an empty database.
            if path is not None and Path(path).stat().st_size:
                raise _damaged(path, "it holds no results table")
            for statement in _SCHEMA:
                database.execute(statement)


def _check(database: sqlite3.Connection, path: Source) -> None:
    if _pragma(database, "application_id") != _APPLICATION_ID:
        raise UserError(f"{path} is another program's database, and was left as it is. Give --store another file.")
    if (found := _pragma(database, "user_version")) != FORMAT:
        raise UserError(
            f"The store {path} has format {found} and this version reads format {FORMAT}; it was left as it is. "
            "Upgrade tilewright, or give --store another file."
        )
    if (report := _pragma(database, "integrity_check(1)")) != "ok":
        raise _damaged(path, str(report).splitlines()[-1])
    # SQLite checks its structure but not the values.
    columns = "CAST(design AS BLOB), CAST(layer AS BLOB), result, checksum"
    if any(_checksum(*row) != checksum for *row, checksum in database.execute(f"SELECT {columns} FROM results")):
        raise _damaged(path, "a result does not match its checksum")


def _pragma(database: sqlite3.Connection, name: str) -> object:
    return database.execute(f"PRAGMA {name}").fetchone()[0]


def _checksum(design: bytes, layer: bytes, result: str) -> int:
    return zlib.crc32(repr((design, layer, result)).encode())


def _damaged(path: Source | None, cause: str) -> UserError:
    return UserError(f"{path} is damaged or is no store ({cause}), and was left as it is. Give --store another file.")
