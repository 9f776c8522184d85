"""Running a command for its output, times and peak memory."""

import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

TILEWRIGHT = Path(sys.executable).with_name("tilewright")
_SAMPLE_SECONDS = 0.5


class Run(NamedTuple):
    output: str
    seconds: float
    cpu_seconds: float
    peak_mb: float  # of the largest process, or with `family` of all together


def run(*command: object, cwd: Path | None = None, env: dict[str, str] | None = None, family: bool = False) -> Run:
    """Run to the end. If the command fails, so does the benchmark, with its message."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors, ThreadPoolExecutor(1) as pool:
        start, ended = time.perf_counter(), threading.Event()
        environment = os.environ | (env or {})
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors, cwd=cwd, env=environment)
        sampled = pool.submit(_family_peak_mb, process.pid, ended) if family else None
        try:
            _, status, usage = os.wait4(process.pid, 0)
        finally:
            ended.set()
        seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        output.seek(0), errors.seek(0)
        if process.returncode:
            sys.exit(f"{command[0]} failed:\n{errors.read()[-2000:]}")
        peak_mb = sampled.result() if sampled else usage.ru_maxrss / 1000
        return Run(output.read(), seconds, usage.ru_utime + usage.ru_stime, peak_mb)


def _family_peak_mb(pid: int, ended: threading.Event) -> float:
    peak_mb = 0.0
    while not ended.wait(_SAMPLE_SECONDS):
        peak_mb = max(peak_mb, _family_mb(pid))
    return peak_mb


def _family_mb(pid: int) -> float:
    """The memory of a process and its children on Linux, with each shared page counted once."""
    try:
        own = re.search(r"Pss:\s*(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:
        return 0.0
    return (int(own[1]) * 1024 / 1e6 if own else 0) + sum(_family_mb(int(child)) for child in children)
