"""What search/compiler/pipeline.py buys: the CPU time of the first run's compilation, with it and with Numba's own.

python benchmarks/compiling.py
"""

import sys
import tempfile

from measure import run

OURS = "from tilewright.search import prepare; prepare()"
NUMBAS = """
from numba.core.compiler import Compiler
from tilewright.search.compiler import pipeline
pipeline.KERNEL = pipeline.ENTRY_POINT = Compiler
from tilewright.search.mapper.solver import prepare; prepare()
"""

if __name__ == "__main__":
    for name, program in (("With pipeline.py", OURS), ("Without", NUMBAS)):
        with tempfile.TemporaryDirectory() as cache:
            done = run(sys.executable, "-c", program, env={"NUMBA_CACHE_DIR": cache})
        print(f"{name}: {done.cpu_seconds:.1f} s, {done.peak_mb:.0f} MB", flush=True)
