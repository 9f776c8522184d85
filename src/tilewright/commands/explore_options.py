"""Reading and checking the options of `explore`, all before any search starts."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from tilewright.errors import UserError, located
from tilewright.explore.analysis.sweep import Varied
from tilewright.explore.search.requirement import Requirement
from tilewright.formats.documents import Source
from tilewright.formats.output import check_writable
from tilewright.hardware import Schedule
from tilewright.units import parse_area, parse_power, parse_rate

Vary = Mapping[str, Iterable[object]] | Sequence[str] | str | None

_EXCLUSIONS = (
    ("pick", "best", "--pick chooses a row of the front, and --best finds no front."),
    ("workers", "scheduler", "--workers counts local processes, and --scheduler uses the cluster's."),
    ("vary", "best", "--best searches a space, and --vary prices every value of one accelerator."),
    ("vary", "space", "--space lists designs to search, and --vary prices every value of one accelerator."),
    ("vary", "baseline", "--baseline is rebuilt from a space's pool, and --vary uses no space."),
)


def check_combination(**options: object) -> None:
    given = {name for name, value in options.items() if value is not None and value is not False}
    searches = "area" in given or ("arch" not in given and not given.isdisjoint({"power", "rate"}))
    if "vary" in given and "arch" not in given:
        raise UserError("--vary changes an accelerator of your own. Give it with --arch.")
    if not searches and "arch" not in given:
        raise UserError(
            'Give an area budget, like --area "2 mm2", a --power or a --rate, or an accelerator to examine with --arch.'
        )
    for first, second, reason in _EXCLUSIONS:
        if {first, second} <= given:
            raise UserError(f"{reason} Keep one.")
    if {"pick", "arch"} <= given and "vary" not in given:
        raise UserError("--pick and --arch both choose a design. Keep one.")
    if "best" in given and not searches:
        raise UserError('--best searches a space. Give an area budget, like --area "2 mm2".')
    if unused := sorted(given & {"node", "clock"}) * ("vary" in given or (not searches and "baseline" not in given)):
        raise UserError(f"--{unused[0]} changes a space, and none is searched. For --arch, write --vary {unused[0]}=…")


def check_varied(varied: Varied, schedule: Schedule | None, widths: Mapping[str, object]) -> None:
    """An option that holds for every row would leave a column of the sweep without effect."""
    if schedule and "schedule" in varied:
        raise UserError("--layerwise, --resident or --fuse takes the place of --vary schedule. Keep one.")
    fixed = {f"bits.{name}" for name, width in widths.items() if width}
    if fixed >= {"bits.W", "bits.I", "bits.O"}:
        fixed.add("bits")
    if hidden := sorted(fixed.intersection(varied)):
        raise UserError(f"--bits takes the place of --vary {hidden[0]}. Keep one.")


def check_numbers(pick: int | None, time_limit: float | None) -> None:
    if pick is not None and pick < 1:
        raise UserError(f"--pick is {pick}. Give a row of the front, from 1.")
    if time_limit is not None and not time_limit > 0:
        raise UserError(f"--time-limit is {time_limit:g}. Give more than zero seconds.")


def check_files(save: Source | None, store: Source | None, *inputs: object) -> None:
    """So that no long search ends in a file that cannot be written."""
    if save is not None and Path(save).exists():
        raise UserError(f"--save: {save} exists already. Remove it, or give another name.")
    check_writable((save, store), inputs)


def parse_weights(weights: Sequence[float] | str | None, count: int) -> list[float]:
    given = [1] * count if weights is None else weights.split(",") if isinstance(weights, str) else weights
    if len(given) != count:
        raise UserError(f"--weights has {len(given)} values for {count} workloads. Give one each, like 1,0.5.")
    factors = list(map(_number, given))
    for text, weight in zip(given, factors, strict=True):
        if not 1e-12 <= weight <= 1e12:
            raise UserError(f'--weights: "{text}" is not a weight. Give a number from 1e-12 to 1e12.')
    return [int(weight) if weight.is_integer() else weight for weight in factors]


def parse_effort(effort: str | float | None) -> float | None:
    if effort is None:
        return None
    if not (seconds := math.inf if effort == "all" else _number(effort)) > 0:
        raise UserError(f"--effort is {effort}. Give more than zero seconds, or all.")
    return seconds


def parse_budget(area: str | float) -> float:
    with located("--area"):
        budget_mm2 = parse_area(area) if isinstance(area, str) else float(area)
        if not 0 < budget_mm2 < math.inf:
            raise UserError(f'{area} is no budget. Give more than zero, like "2 mm2".')
    return budget_mm2


def parse_requirement(power: str | float | None, rate: str | float | None) -> Requirement:
    """Numbers are watts and inferences a second."""
    with located("--power"):
        power_mw = parse_power(power) if isinstance(power, str) else power and 1e3 * power
        if power_mw is not None and not 0 < power_mw < math.inf:
            raise UserError(f'{power} is no budget. Give more than zero, like "300 mW".')
    with located("--rate"):
        per_second = parse_rate(rate) if isinstance(rate, str) else rate
        if per_second is not None and not 0 < per_second < math.inf:
            raise UserError(f"{rate} is no rate. Give the inferences a second, like 30.")
    return Requirement(power_mw, per_second)


def parse_varied(vary: Vary) -> Varied:
    """`{"sram.size": ["64 KiB", "1 MiB"]}`, `"sram.size=64KiB,1MiB"`, or several such texts."""
    pairs: list[tuple[str, object]] = list(vary.items()) if isinstance(vary, Mapping) else []
    for text in () if isinstance(vary, Mapping) else [vary] if isinstance(vary, str) else vary or ():
        key, _, listed = text.partition("=")
        pairs.append((key.strip(), listed))
    varied = {}
    for key, given in pairs:
        several = given.split(",") if isinstance(given, str) else given if isinstance(given, Iterable) else [given]
        values = [str(value).strip() for value in several]
        if not (key and values and all(values)) or "=" in "".join(values):
            raise UserError(
                f"--vary: cannot read the values of {key or 'a key'}. Write one key each time, "
                "like --vary sram.size=64KiB,256KiB --vary clock=200MHz,1GHz."
            )
        if key in varied:
            raise UserError(f"--vary: {key} is given twice. List all its values once.")
        varied[key] = list(dict.fromkeys(values))
    return varied


def _number(given: str | float) -> float:
    try:
        return float(given)
    except ValueError:
        return math.nan
