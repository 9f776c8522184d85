import json
import re
import shlex
from pathlib import Path

import pytest

from tilewright.formats.hardware import load_hardware

PAGE = (Path(__file__).parents[2] / "docs/sizing.md").read_text(encoding="utf-8")


@pytest.mark.extras
def test_the_guide_runs_and_what_it_says_is_so(run):
    for content, name in re.findall(r"```yaml\n(# (\S+)\n.*?)```", PAGE, re.DOTALL):
        Path(name).write_text(content)
    commands = [shlex.split(line) for line in re.findall(r"^\$ tilewright (.*)", PAGE, re.MULTILINE)]
    apart, fused, mapped, swept = (run(*command, "--json") for command in commands)
    assert apart.code == 2 and re.search(r"^(Error: .*) …", PAGE, re.MULTILINE)[1] in apart.err
    assert json.loads(apart.out)["chosen"]["energy_pj"] > 6.37e9
    chosen, result = json.loads(fused.out)["chosen"], json.loads(mapped.out)
    assert fused.code == 0 and chosen["rate"] >= 30 and chosen["watts"] <= 0.15
    assert any({"I", "O"} <= set(x.operands) for x in load_hardware("chip.yaml").memories[:-1])
    assert (result["total"]["energy_pj"], result["total"]["cycles"]) == (chosen["energy_pj"], chosen["cycles"])
    assert result["total"]["watts"] > chosen["watts"] and result["total"]["offchip_bytes"] < 25e6
    assert [row["meets"] for row in json.loads(swept.out)["sweep"]] == [False, True]
