"""Running a command for its output, times and peak memory."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

TILEWRIGHT = Path(sys.executable).with_name("tilewright")


class Run(NamedTuple):
    output: str
    seconds: float
    cpu_seconds: float
    peak_mb: float


def run(*command: object, cwd: Path | None = None, env: dict[str, str] | None = None) -> Run:
    """Run to the end. If the command fails, so does the benchmark, with its message."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        environment = os.environ | (env or {})
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors, cwd=cwd, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        output.seek(0), errors.seek(0)
        if process.returncode:
            sys.exit(f"{command[0]} failed:\n{errors.read()[-2000:]}")
        return Run(output.read(), seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000)
