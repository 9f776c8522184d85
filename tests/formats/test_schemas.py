from functools import cache

import pytest
import yaml
from explore_cases import small_space
from jsonschema import Draft202012Validator
from samples import CHIP, PRODUCT, PRODUCT_MAPPING

import tilewright
from tilewright.formats.documents import parse_yaml
from tilewright.formats.hardware import hardware_to_dict, load_hardware
from tilewright.formats.presets import presets
from tilewright.formats.space import load_space

KINDS = {"accelerators": "hardware", "spaces": "space"}


@cache
def validator(kind):
    content = tilewright.schema(kind).to_dict()
    Draft202012Validator.check_schema(content)
    return Draft202012Validator(content)


def chip(**memory):
    content = yaml.safe_load(CHIP)
    content["memories"][1] |= memory
    return content


@pytest.mark.parametrize("preset", presets(*KINDS).values(), ids=lambda preset: preset.name)
def test_the_built_in_files_are_valid(preset):
    validator(KINDS[preset.kind]).validate(parse_yaml(preset.text, preset.name))


def test_the_files_that_we_write_are_valid():
    validator("hardware").validate(hardware_to_dict(load_hardware("tpu-v1")))
    validator("workload").validate(tilewright.show("resnet18").to_dict()["content"])
    validator("constraints").validate({"layers": {"default": {"mapping": PRODUCT_MAPPING}}})


def test_the_shorthands_that_the_readers_take_are_valid():
    hardware = chip(operands=["w", "I", "O"], bypass="W", area=0, buffers="2e0") | {"bits": 16}
    space = small_space(arrays="2x2", unrollings="free", rules={"levels_in_pe": 1, "least_share": "5%", "banks": 2})
    assert (load_hardware(hardware).bits.W, len(load_space(space).arrays)) == (16, 1)
    validator("hardware").validate(hardware)
    validator("space").validate(space)
    validator("constraints").validate({"layers": {"Conv": {"spatial": {"rows": "K <= 4"}, "order": ["C", ["K", 2]]}}})


@pytest.mark.parametrize(
    ("kind", "content"),
    [
        ("hardware", chip(size=4096)),
        ("hardware", chip(size="4096")),
        ("hardware", chip(sise="4 KiB")),
        ("hardware", chip(operands=["X"])),
        ("hardware", chip(buffers=0)),
        ("space", small_space(rules={"hierarchies": "odd"})),
        ("constraints", {"layers": {"default": {"spacial": {}}}}),
        ("workload", {"layers": [{"einsum": PRODUCT}]}),
    ],
)
def test_mistakes_are_marked(kind, content):
    assert not validator(kind).is_valid(content)


def test_an_unknown_kind_gets_a_suggestion():
    with pytest.raises(
        tilewright.UserError, match=r"No kind of file is called constraint\. Did you mean constraints\?"
    ):
        tilewright.schema("constraint")


@pytest.mark.parametrize("kind", ["hardware", "constraints", "workload", "space"])
def test_every_key_has_a_description(kind):
    content = tilewright.schema(kind).to_dict()
    parts = {kind: content} | content["$defs"]
    keys = {(name, key): value for name, part in parts.items() for key, value in part.get("properties", {}).items()}
    assert len(keys) > 10
    assert [place for place, value in keys.items() if not value.get("description", "").endswith(".")] == []
