"""The GPU command's own logic, so that its first run on a card is not wasted."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from emulator.fixtures import card  # noqa: F401

from bench import gpu, gpu_parts


def script(name, code, seconds=30):
    return gpu.Part(name, [sys.executable, "-S", "-c", code], seconds)


def test_a_part_that_fails_hangs_or_is_missing_spares_the_rest(tmp_path):
    row = """print('row: {"n": 1}', flush=True)"""
    parts = [
        script(
            "hangs", f"{row}; print('row: {{', end='', flush=True); __import__('time').sleep(99)", 1
        ),
        script("fails", f"{row}; import absent"),
        gpu.Part("missing", [str(tmp_path / "absent")], 30),
        script("works", row),
    ]
    hangs, fails, missing, works = gpu.run_parts(parts, tmp_path, budget=91)
    assert hangs.status.startswith("cut off")
    assert fails.status.startswith("failed") and "No module named 'absent'" in fails.status
    assert missing.status.startswith("missing")
    assert works.status.startswith("ok")
    assert hangs.rows == fails.rows == works.rows == [{"n": 1}]


def test_the_shares_fit_in_eight_minutes(tmp_path):
    assert sum(part.seconds for part in gpu.all_parts(tmp_path, rehearse=False)) < 8 * 60


def test_a_rehearsal_fills_every_table_and_leaves_the_docs_alone(tmp_path):
    page = gpu.PAGE.read_bytes()
    parts = ["device", "main_job", "kernels", "exponential", "gpu-optml"]
    assert gpu.main(["--rehearse", "--out", str(tmp_path), "--parts", *parts]) == 0
    report = (tmp_path / "report.md").read_text("utf-8")
    for words in (
        "Emulated GPU",
        "| rkc3 | float64 | staged",
        "deep (default)",
        "| second | ",
        "| pfhub1b 16×16 | ",
        "seconds at error 1e-08",
    ):
        assert words in report
    assert gpu.PAGE.read_bytes() == page


def test_the_sanitizers_exercise_takes_real_steps_in_every_layout(card, tmp_path):  # noqa: F811
    rows = list(gpu_parts.exercise(gpu_parts.TINY, tmp_path))
    assert {row["layout"].split()[0] for row in rows} == {"staged", "tiled"}
    assert {row["method"] for row in rows} > {"rkc3"}
    for row in rows:
        assert row["rejected"] == 0
        assert row["difference from staged"] < 100 * np.finfo(row["dtype"]).eps


def test_every_full_size_case_can_be_set_up():
    for case in map(gpu_parts.kernel_case, gpu_parts.FULL.kernels):
        assert case.default in case.layouts[:2]


def test_solvers_are_compared_only_where_they_reach_the_error():
    solves = [
        {"grid": 512, "solver": solver, "tolerance": 1e-8, "error": error, "best run, s": seconds}
        for solver, error, seconds in [
            ("gpu-optml", 1e-9, 0.5),
            ("precise", 1e-9, 10.0),
            ("sloppy", 1e-6, 0.1),
            ("unchecked", float("nan"), 0.1),
        ]
    ]
    assert [[*row.values()][1:] for row in gpu.at_equal_error(solves)] == [
        ["gpu-optml", 0.5, 1.0],
        ["precise", 10.0, 20.0],
    ]


def test_results_replace_only_their_own_section_of_the_docs(tmp_path):
    page, before = tmp_path / "gpu.md", gpu.PAGE.read_text("utf-8")
    page.write_text(before, "utf-8")
    gpu.publish("first\n", page)
    gpu.publish("second \\1\n", page)
    head, tail = page.read_text("utf-8").split("second \\1\n")
    assert head.endswith("<!-- results -->\n") and tail.startswith("<!-- end of results -->")
    assert before.startswith(head) and before.endswith(tail)


def test_counts_need_no_card(capsys, monkeypatch):
    counts = pytest.importorskip("bench.gpu_counts")
    monkeypatch.setattr(counts, "FULL", replace(counts.FULL, kernels=counts.FULL.kernels[1:2]))
    assert gpu.main(["--counts"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert "| rkc3 | float64 | staged | 120 | 136 | 40.1 |" in lines[2]
    assert "| tiled 64×64, 8 deep (default) | 120 | 17 | 9.6 |" in lines[3]
    name, operations, launches, reads, moved = lines[7].strip("| ").split(" | ")
    assert (name, launches) == ("pfhub1b", "2")  # a tile takes both passes of an evaluation
    assert int(reads) <= 3 < int(operations) < 600 and int(moved.replace(",", "")) < 12_000
