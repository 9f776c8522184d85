"""The package as users get it: installed, read-only, and far from the checkout."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml
from explore_cases import small_space
from samples import PRODUCT, written

pytestmark = pytest.mark.extras
ROOT = Path(__file__).parents[1]
SOURCES = {"3.11": "wheel", "3.13": "git"}  # git installs the last commit
PIP_INSTALL = ("-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-compile")
SIZED = (PRODUCT, "--size", "m=8,k=16,c=12")
COMMANDS = {
    "map": (*SIZED, "--arch", "eyeriss"),
    "evaluate": (*SIZED, "--arch", "eyeriss", "--mapping", "map.json", "--execute"),
    "explore": (*SIZED, "--space", "space.yaml", "--area", "1 mm2", "--workers", "1"),
    "simulate": (*SIZED, "--arch", "tpu-v1"),
    "kernel": (*SIZED, "-o", "kernel.cu"),
    "list": (),
    "show": ("edge",),
    "schema": ("hardware",),
}
# Root writes to read-only folders unless it gives that right up.
WITHOUT_PRIVILEGE = ("setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override") * (os.geteuid() == 0)


class Installation:
    def __init__(self, folder, python, source):
        self.venv, self.home = folder / "venv", folder / "home"
        self.home.mkdir()
        # pyenv's shims run only the versions that are named.
        environment = os.environ | {"PYENV_VERSION": python}
        subprocess.run([f"python{python}", "-m", "venv", self.venv], env=environment, check=True)
        subprocess.run([self.venv / "bin/python", *PIP_INSTALL, source], check=True)
        subprocess.run(["chmod", "-R", "a-w", self.venv], check=True)
        written(self.home, yaml.dump(small_space(arrays="2x2")), "space.yaml")
        self.runs = {}
        for name, arguments in COMMANDS.items():
            self.runs[name] = self.run(name, *arguments, "--json", "--html", f"{name}.html", "--csv", f"{name}.csv")
            written(self.home, self.runs[name].stdout, f"{name}.json")

    def run(self, *arguments, **variables):
        return subprocess.run(
            [*WITHOUT_PRIVILEGE, self.venv / "bin/tilewright", *arguments],
            env={"PATH": os.environ["PATH"], "HOME": self.home} | variables,
            cwd=self.home,
            capture_output=True,
            text=True,
        )

    def remove(self):
        subprocess.run(["chmod", "-R", "u+w", self.venv], check=True)
        shutil.rmtree(self.venv)


@pytest.fixture(scope="module")
def installations(tmp_path_factory):
    """Made at the same time, since each spends most of its time compiling the kernels on one core."""
    built = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", built, ROOT], check=True)
    sources = {"wheel": next(built.glob("*.whl")), "git": f"git+{ROOT.as_uri()}"}
    with ThreadPoolExecutor() as pool:
        futures = {
            python: pool.submit(Installation, tmp_path_factory.mktemp(source), python, sources[source])
            for python, source in SOURCES.items()
        }
    yield {python: future.result() for python, future in futures.items()}
    for future in futures.values():
        future.result().remove()


@pytest.fixture(params=SOURCES)
def installed(request, installations):
    return installations[request.param]


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_runs_and_writes_its_files(installed, name):
    done = installed.runs[name]
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)
    assert all((installed.home / f"{name}.{suffix}").stat().st_size for suffix in ("html", "csv"))


def test_both_pythons_find_the_same_mapping(installations):
    first, second = (json.loads(each.runs["map"].stdout)["layers"][0] for each in installations.values())
    assert (first["mapping"], first["energy_pj"]) == (second["mapping"], pytest.approx(second["energy_pj"]))


def test_compiled_code_is_kept_in_the_home_folder_and_used_again(installed):
    assert "Compiling" in installed.runs["map"].stderr
    assert "Compiling" not in installed.runs["simulate"].stderr
    assert list(installed.home.rglob("*.nbi"))
    assert not list(installed.venv.rglob("*.nbi"))


def test_with_nowhere_to_keep_compiled_code_the_error_says_what_to_set(installed):
    done = installed.run("map", *COMMANDS["map"], HOME=installed.venv)
    assert (done.returncode, "Set NUMBA_CACHE_DIR" in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize(
    ("extra", "command"),
    [
        ("dask", ("explore", *SIZED, "--space", "space.yaml", "--area", "1 mm2", "--scheduler", "tcp://127.0.0.1:1")),
        ("triton", ("kernel", *SIZED, "--tune")),
    ],
)
def test_a_missing_extra_is_named_with_its_install_line(installed, extra, command):
    done = installed.run(*command)
    assert (done.returncode, f'pip install "tilewright[{extra}]"' in done.stderr) == (2, True), done.stderr


def test_it_has_types_a_version_and_completion(installed):
    assert list(installed.venv.glob("lib/*/site-packages/tilewright/py.typed"))
    assert installed.run("--version").stdout == f"tilewright {version('tilewright')}\n"
    assert "complete -o default" in installed.run(_TILEWRIGHT_COMPLETE="source_bash").stdout
    words = {"_TILEWRIGHT_COMPLETE": "complete_bash", "COMP_WORDS": "tilewright e", "COMP_CWORD": "1"}
    assert installed.run(**words).stdout.split() == ["evaluate", "explore"]
