import json
import subprocess
import sys

import pytest
import yaml
from explore_cases import small_space
from samples import CHIP, PRODUCT, PRODUCT_MAPPING, written

SIZED = (PRODUCT, "--size", "m=6,k=16,c=12")
MAP = ("map", *SIZED, "--arch", "chip.yaml")
COMMANDS = [
    MAP,
    (*MAP, "--arch", "eyeriss"),
    ("evaluate", *SIZED, "--arch", "chip.yaml", "--mapping", "pinned.json", "--execute"),
    ("explore", *SIZED, "--space", "space.yaml", "--area", "1 mm2", "--workers", "1"),
    ("explore", *SIZED, "--arch", "chip.yaml", "--workers", "1"),
    ("simulate", *SIZED, "--arch", "tpu-v1"),
    ("kernel", *SIZED),
    ("list",),
    ("show", "eyeriss"),
    ("schema", "space"),
]


@pytest.fixture
def inputs(tmp_path):
    pinned = json.dumps({"layers": {"default": {"mapping": PRODUCT_MAPPING}}})
    texts = {"chip.yaml": CHIP, "pinned.json": pinned, "space.yaml": yaml.dump(small_space(arrays="2x2"))}
    return {written(tmp_path, text, name) for name, text in texts.items()}


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_every_command_writes_the_two_files_and_no_other(run, inputs, tmp_path, command):
    done = run(*command, "--json", "--html", "page.html", "--csv", "table.csv")
    assert (done.code, bool(json.loads(done.out))) == (0, True)
    assert {path.name for path in set(tmp_path.iterdir()) - inputs} == {"page.html", "table.csv"}
    assert (tmp_path / "page.html").read_text(encoding="utf-8").endswith("</html>")
    assert len((tmp_path / "table.csv").read_text(encoding="utf-8").splitlines()) > 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--html", "missing/page.html"), "Cannot write missing/page.html. Name a file in a folder that exists"),
        (("--html", "chip.yaml/page.html"), "Cannot write chip.yaml/page.html"),
        (("--html", "x" * 300), "File name too long"),
        (("--html", "page.html", "--csv", "."), "Cannot write ."),
        (("--html", "./chip.yaml"), "./chip.yaml is an input or another output"),
        (("--html", "same", "--csv", "same"), "same is an input or another output"),
        (("--html", "page.html", "--layer", "7"), "has no layer 7"),
    ],
)
def test_a_failed_run_writes_nothing(run, inputs, tmp_path, options, message):
    done = run(*MAP, *options)
    assert (done.code, done.out) == (2, "")
    assert message in done.err
    assert set(tmp_path.iterdir()) == inputs
    assert (tmp_path / "chip.yaml").read_text() == CHIP


def test_names_stay_text_in_the_terminal(run, inputs, tmp_path):
    names = ["<script>[bold]", "=1+1", "\x1b[2J"]
    layers = [
        {"name": x, "einsum": f"Y{n}[k] += X[c] * W[c,k]", "loops": {"k": 8, "c": 4}} for n, x in enumerate(names)
    ]
    written(tmp_path, yaml.dump({"layers": layers}), "net.yaml")
    output = run("map", "net.yaml", "--arch", "chip.yaml").out
    assert all(f"  {name}  " in output for name in ("<script>[bold]", "=1+1", "\\x1b[2J"))


def test_nothing_of_the_page_is_imported_unless_it_is_asked_for():
    code = (
        "import atexit, sys; from tilewright.cli import main\n"
        "atexit.register(lambda: print({'plotly', 'jinja2', 'tilewright.report.html'} & {*sys.modules}))\n"
        "main(['list'])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("set()\n")


def test_the_shell_is_offered_built_ins_and_files(run, inputs, monkeypatch):
    monkeypatch.setenv("_TILEWRIGHT_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "tilewright map resnet18 --arch c")
    monkeypatch.setenv("COMP_CWORD", "4")
    assert run().out.split() == ["cpu", "chip.yaml"]
