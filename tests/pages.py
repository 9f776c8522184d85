"""Small results of every command, with names that a page or a spreadsheet could mistake for code."""

from functools import cache

import yaml
from explore_cases import small_network, small_space
from samples import CHIP, PRODUCT
from tpu.machines import small

import tilewright
from tilewright.workload import Network, parse_einsum

SCRIPT = "</script><script>alert(1)</script>"
IMAGE = '<img src="picture.png" onerror=alert(2)><b>%{y}&amp;'
NAMES = (SCRIPT, "=1+1", IMAGE)


def network(names=NAMES):
    sizes = ({"m": 6, "k": 8 * (1 + number % 3), "c": 12} for number in range(len(names)))
    layers = (
        parse_einsum(f"Y{number}[m,k] += X{number}[m,c] * W{number}[c,k]", size, name)
        for number, (name, size) in enumerate(zip(names, sizes, strict=True))
    )
    return Network(SCRIPT, tuple(layers))


def chip(buffer_name="<i>buffer</i>"):
    content = yaml.safe_load(CHIP)
    content["memories"][1]["name"] = buffer_name
    return content


@cache
def mapped():
    return tilewright.map(network(), chip())


@cache
def compared():
    return tilewright.map(network(), [chip(), "eyeriss"])


@cache
def explored():
    return tilewright.explore(small_network(), small_space(name=SCRIPT), "1 mm2", workers=1)


@cache
def simulated():
    return tilewright.simulate(network(), small())


@cache
def tensorized():
    return tilewright.kernel(parse_einsum(PRODUCT, {"m": 256, "k": 256, "c": 256}, SCRIPT), top=12)
