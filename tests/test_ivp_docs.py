"""The code in solve_ivp's documents, its examples and its benchmark all run."""

import re
import runpy
from pathlib import Path

import pytest

from bench import ivp

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("page", ["solve-ivp.md", "from-scipy.md"])
def test_the_code_on_a_page_runs_and_its_assertions_hold(page):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert blocks
    exec(compile("\n".join(blocks), page, "exec"), {})


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/ivp_*.py")), ids=lambda p: p.stem)
def test_an_example_runs_and_its_assertions_hold(script, capsys):
    runpy.run_path(str(script))
    assert capsys.readouterr().out


def test_the_benchmark_prints_whole_tables(capsys):
    ivp.main(["--smoke", "small", "stiff", "named", "diffusive", "features", "memory"])
    tables = capsys.readouterr().out.split("###")[1:]
    assert len(tables) == 6
    for table in tables:
        rows = [line for line in table.splitlines() if line.startswith("|")]
        assert len(rows) > 2 and len({row.count("|") for row in rows}) == 1
