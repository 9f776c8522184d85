import json
import subprocess
import sys
from importlib.metadata import version
from typing import Any, TypeVar

import numpy as np
import pytest
from typing_extensions import TypeAliasType

import tilewright
from tilewright.commands.arguments import checked, parse_bits, parse_sizes
from tilewright.commands.map import STRATEGIES
from tilewright.commands.schema import _MODELS
from tilewright.formats.workloads import load_network
from tilewright.precision import Widths
from tilewright.search import Objective


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


def test_help_imports_nothing_heavy():
    output = python(
        "import atexit, sys; from tilewright.cli import main\n"
        "heavy = {'numba', 'numpy', 'onnx', 'pydantic', 'rich', 'yaml'}\n"
        "atexit.register(lambda: print(sorted(heavy & {*sys.modules})))\n"
        "main(['--help'])"
    )
    assert "Find the best plan" in output
    assert output.endswith("[]\n")


def test_the_function_explore_outlives_the_import_of_its_namesake():
    assert python("import tilewright.explore; print(tilewright.explore.__module__)") == "tilewright.commands.explore\n"


def test_version(run):
    assert run("--version") == (0, f"tilewright {version('tilewright')}\n", "")


def test_all_that_is_listed_has_a_summary_and_can_be_shown(run):
    listing = json.loads(run("list", "--json").out)
    for kind, name in {"networks": "resnet18", "accelerators": "tpu-v1", "spaces": "edge", "gpus": "h100"}.items():
        assert name in [entry["name"] for entry in listing[kind]]
        assert all(entry["summary"] for entry in listing[kind])
        assert f"\n{name} " in run("list").out
        assert json.loads(run("show", name, "--json").out)["yaml"] == run("show", name).out


def test_a_shown_network_is_the_built_in(run, tmp_path):
    (tmp_path / "copy.yaml").write_text(run("show", "ResNet-18").out, encoding="utf-8")
    assert load_network("copy.yaml").layers == load_network("resnet18").layers


def test_a_mistake_exits_with_2_and_one_line(run):
    assert run("show", "eyeris") == (2, "", "Error: Nothing built in is called eyeris. Did you mean eyeriss?\n")


def test_sizes_and_bits_are_text_or_values():
    assert parse_sizes(["m=1e3, k = 4,", "a.b=2"]) == parse_sizes({"m": 1000, "k": 4.0, "a.b": 2})
    assert parse_sizes("m=1e3") == {"m": 1000}
    assert parse_bits("16") == parse_bits(16) == Widths(16, 16, 16)
    assert parse_bits("w=4,partial=32") == parse_bits({"W": 4, "partial": 32}) == Widths(W=4, partial=32)


@pytest.mark.parametrize(
    ("parse", "text", "message"),
    [
        (parse_sizes, "m=1,024", "no commas inside a number"),
        (parse_sizes, "m=0", "--size m: 0 is too small"),
        (parse_sizes, "m=2.5", "not a whole number"),
        (parse_sizes, "m=2,m=3", "given as 2 and as 3"),
        (parse_bits, "X=8", "X is no operand"),
        (parse_bits, "1000", "too wide"),
        (parse_bits, "0", "too small"),
    ],
)
def test_bad_sizes_and_bits_are_refused(parse, text, message):
    with pytest.raises(tilewright.UserError, match=message):
        parse(text)


@pytest.mark.parametrize(
    ("command", "arguments", "message"),
    [
        ("map", {"time_limit": "2"}, r"time_limit cannot be '2' \(str\)\. Give a number or None\."),
        ("map", {"resident": "no"}, r"resident cannot be 'no' \(str\)\. Give True or False\."),
        ("map", {"threads": 1.5}, "Give a whole number or None"),
        ("map", {"objective": None}, "objective cannot be None"),
        ("map", {"arch": ["eyeriss", 3]}, "Give text, a path, a Hardware, a dict or a list"),
        ("map", {"size": 64}, "size cannot be 64"),
        ("map", {"bits": Widths(W=-4)}, "--bits W: -4 is too small"),
        ("evaluate", {"mapping": None}, "mapping cannot be None"),
        ("simulate", {"input": [1.0, 2.0]}, "input cannot be .* an array"),
        ("simulate", {"seed": "1"}, "seed cannot be '1'"),
        ("simulate", {"threads": 0}, "--threads is 0"),
    ],
)
def test_a_python_argument_of_the_wrong_kind_is_named(command, arguments, message):
    with pytest.raises(tilewright.UserError, match=message):
        getattr(tilewright, command)(**{"workload": "resnet18", "arch": "tpu-v1"} | arguments)


def test_an_alias_stands_for_its_type():
    item = TypeVar("item")
    several = TypeAliasType("several", np.ndarray | tuple[item, ...], type_params=(item,))

    @checked
    def count(values: several[Any] | None):
        return len(values)

    assert count(np.zeros(3)) == 3
    with pytest.raises(tilewright.UserError, match=r"Give an array, a list or None\."):
        count("abc")


def test_numpy_numbers_are_numbers():
    limits = {"time_limit": np.float32(5), "threads": np.int64(1), "layer": np.int64(1), "even": np.True_}
    result = tilewright.map("O[k] += I[c] * W[c,k]", "eyeriss", size={"c": np.int64(2), "k": 3}, **limits)
    assert result.macs == 6
    assert json.loads(json.dumps(result.to_dict()))["settings"]["even"] is True


@pytest.mark.parametrize(
    ("typed", "choices"),
    [("map x --objective", Objective), ("map x --search", STRATEGIES), ("schema", _MODELS)],
)
def test_the_shell_is_offered_every_choice(run, monkeypatch, typed, choices):
    monkeypatch.setenv("_TILEWRIGHT_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"tilewright {typed} ")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split()) + 1))
    assert sorted(run().out.split()) == sorted(choices)
