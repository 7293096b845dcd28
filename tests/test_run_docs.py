"""The commands and code in the pages on runs work, and so do their examples and benchmarks."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from run_support import ROOT

from bench import features, headline, mpi
from gpu_optml import solve
from gpu_optml.cli.main import main
from gpu_optml.cli.parser import make_parser
from gpu_optml.run.result import Summary


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "name", ["getting-started", "command-line", "python-api", "output", "studies"]
)
def test_the_commands_and_code_on_a_page_run_in_order(name, capsys):
    blocks, scope = re.findall(r"```(sh|python|toml)\n(.*?)```", page(name), re.DOTALL), {}
    assert blocks
    for language, text in blocks:
        if language == "python":
            exec(text, scope)
            continue
        if language == "toml":  # its first line names it
            Path(text.split()[1]).write_text(text)
            continue
        for line in text.splitlines():
            command, _, target = line.partition(" > ")
            capsys.readouterr()
            assert main(shlex.split(command)[1:]) == 0, line
            if target:
                Path(target).write_text(capsys.readouterr().out)


def test_getting_started_shows_the_example_as_it_is():
    example = (ROOT / "examples" / "spinodal.toml").read_text()
    assert example[example.index("t_end") :] in page("getting-started")


def test_the_readme_s_mixture_separates_and_keeps_its_mass():
    text = re.search(r"```toml\n(.*?)```", page("../README"), re.DOTALL)[1]
    Path("mixture.toml").write_text(text)
    first, last = solve("mixture.toml", t_end=50, snapshots=1, backend="numpy").snapshots
    assert last.std() > 0.6 and last.mean() == pytest.approx(first.mean(), abs=1e-12)


def test_every_link_in_the_manual_leads_somewhere():
    for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", path.read_text("utf-8")):
            target = path.parent / file if file else path
            assert target.exists(), (path.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
                names = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in names, (path.name, file, anchor)


def test_every_option_and_json_key_is_documented():
    options = set(re.findall(r"--[a-z-]+", make_parser().format_help())) - {"--help"}
    for word in (*options, *Summary.__annotations__):
        assert re.search(f"`{word}[ `]", page("command-line")), word


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/solve_*.py")), ids=lambda p: p.stem)
def test_an_example_runs_and_its_assertions_hold(script, capsys):
    runpy.run_path(str(script))
    assert capsys.readouterr().out


def test_the_scaling_estimate_in_the_docs_is_the_one_that_is_counted(capsys):
    mpi.main(["--estimate-only"])
    rows = [line for line in capsys.readouterr().out.splitlines() if re.match(r"\| \w", line)]
    assert len(rows) == 7
    assert all(row in page("mpi") for row in rows)


def table_rows(printed):
    rows = [line.strip("| ").split(" | ") for line in printed.splitlines() if line.startswith("|")]
    return rows[2:]


def test_the_scaling_benchmark_divides_the_rates_that_it_prints(capsys):
    features.main(["scaling", "--shrink", "25"])
    rows = table_rows(capsys.readouterr().out)
    assert {row[0].split(",")[0] for row in rows} == {"rkf45", "bs3", "rkc3"}
    for _, first, second, ratio in rows:
        assert float(ratio) == pytest.approx(float(first) / float(second), rel=0.02)


def test_the_headline_benchmark_reports_the_runs_own_counts(capsys):
    headline.main(["grids", "--grids", "16"])
    ((grid, _, evaluations, _),) = table_rows(capsys.readouterr().out)
    assert (grid, int(evaluations)) == ("16²", solve(grid=16, backend="numpy").rhs_evals)
