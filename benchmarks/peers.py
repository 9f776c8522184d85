"""The competing tools, each installed on first use in an environment of its own.

They go under `.peers/`, or under the folder that TILEWRIGHT_PEERS names.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

# The Python that each needs (None: this one), and what to install.
PEERS = {
    "zigzag": (None, ["zigzag-dse==3.9.1", "six"]),
    "scalesim": (None, ["scalesim==3.0.0", "numpy<2.4"]),
    "accelforge": ("python3.12", ["accelforge==1.0.467", "numba>=0.60"]),
}


def python_of(peer: str) -> Path:
    """The interpreter of the peer's environment."""
    home = Path(os.environ.get("TILEWRIGHT_PEERS", Path(__file__).parents[1] / ".peers")) / peer
    python, installed = home / "bin" / "python", home / "installed"
    if not installed.exists():
        needed, packages = PEERS[peer]
        base = shutil.which(needed) if needed else sys.executable
        if base is None:
            sys.exit(f"{peer} needs {needed} on the PATH.")
        subprocess.run([base, "-m", "venv", home], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True, stdout=sys.stderr)
        installed.touch()
    return python


def zigzag_inputs() -> Path:
    """The folder with ZigZag's own networks, accelerators and mapping files."""
    return next(python_of("zigzag").parents[1].glob("lib/python*/site-packages/zigzag/inputs"))


def accelforge_examples() -> Path:
    """The folder with AccelForge's own workloads and accelerators."""
    return next(python_of("accelforge").parents[1].glob("lib/python*/site-packages/examples"))
