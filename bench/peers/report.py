"""The benchmark's results: the file they are kept in, its Markdown tables and its plot."""

import json
import math
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path

from ..processes import markdown_table
from . import OURS, SOLVERS
from .measure import BLOWN_UP, Case, Point

_RESULTS = "results.json"
_OWN_FAMILIES = {solver.family for solver in SOLVERS.values() if solver.module == "ours"}
#: For each problem, the case that stands for each family.
_Rows = dict[str, dict[str, Case]]


def save(folder: Path, heading: str, cases: list[Case]) -> None:
    draft = folder / f"{_RESULTS}.part"
    draft.write_text(json.dumps({"heading": heading, "cases": list(map(asdict, cases))}, indent=1))
    draft.replace(folder / _RESULTS)


def report(folder: Path) -> str:
    """Write the tables and the plot of the results in `folder`, and return the tables."""
    saved = json.loads((folder / _RESULTS).read_text())
    cases = [Case(**c | {"points": [Point(**p) for p in c["points"]]}) for c in saved["cases"]]
    text = f"{saved['heading']}\n\n{tables(cases)}"
    (folder / "tables.md").write_text(text, encoding="utf-8")
    _plot(cases, folder / "time-error.png")
    return text


def tables(cases: list[Case]) -> str:
    rows: _Rows = defaultdict(dict)
    for case in cases:
        row, family = rows[_title(case)], SOLVERS[case.solver].family
        row[family] = min(row.get(family, case), case, key=_rank)
    sections = {
        "Solve time at equal error": _against_peers(rows),
        "The two gains": _gains(rows),
        "Every case": _details(cases),
    }
    return "\n".join(f"## {title}\n\n{text}\n" for title, text in sections.items() if text)


def _title(case: Case) -> str:
    return f"{case.setting}, error {case.target:g}"


def _rank(case: Case) -> tuple[float, float]:
    return case.seconds or math.inf, case.exceeds or math.inf


def _beats(peer: Case, ours: Case | None) -> bool:
    if peer.seconds is None or ours is None:
        return False
    return peer.seconds < (ours.seconds or (math.inf if ours.points or ours.exceeds else 0))


def _figure(value: float) -> str:
    return f"{float(f'{value:.3g}'):g}"


def _time(case: Case | None, ours: Case | None = None) -> str:
    """Seconds, and their ratio to ours."""
    if case is None:
        return ""
    if case.seconds is None:
        if case.exceeds:
            lead = f" (> {_figure(case.exceeds / ours.seconds)}×)" if ours and ours.seconds else ""
            return f"> {case.exceeds:g} s{lead}"
        if case.points:
            closest = min(case.points, key=lambda point: point.error)
            return f"only {closest.error:.0e}, in {_figure(closest.seconds)} s"
        return case.note.split(":")[0] or "not run"
    ratio = f" ({_figure(case.seconds / ours.seconds)}×)" if ours and ours.seconds else ""
    return f"{_figure(case.seconds)} s{ratio}"


def _against_peers(rows: _Rows) -> str:
    present = {family for row in rows.values() for family in row} - _OWN_FAMILIES
    peers = [f for f in dict.fromkeys(s.family for s in SOLVERS.values()) if f in present]
    if not peers:
        return ""
    lines, wins = [], []
    for title, row in rows.items():
        ours = row.get(OURS)
        lines.append([title, _time(ours), *(_time(row.get(peer), ours) for peer in peers)])
        wins += [
            f"- {peer} wins on {title}: {_time(row[peer])} against {_time(ours)}."
            for peer in peers
            if peer in row and _beats(row[peer], ours)
        ]
    notes = (
        f"A ratio above 1 means that {OURS} is faster. Each library is shown at its fastest "
        "setting. The error is the largest in any cell at the end time, against a run at "
        "a far tighter tolerance. Times are interpolated between runs on either side "
        'of that error. "Skipped" means that a smaller grid predicted a time past the limit.'
    )
    verdict = "\n".join(wins) or "No peer wins among the cases that were measured."
    return "\n\n".join((markdown_table(["Problem", OURS, *peers], lines), notes, verdict))


def _gains(rows: _Rows) -> str:
    def evaluations(case: Case | None) -> str:
        return f"{case.best.evaluations:,}" if case and case.best else ""

    lines = []
    for title, row in rows.items():
        ours, pi, array = (row.get(SOLVERS[name].family) for name in (OURS, "pi", "array"))
        if pi or array:
            times = (_time(ours), _time(pi, ours), _time(array, ours))
            lines.append([title, evaluations(ours), evaluations(pi), *times])
    head = "Problem;Evaluations, learned;Evaluations, pi;Fused, learned;Fused, pi;Array, learned"
    return markdown_table(head.split(";"), lines) if lines else ""


def _details(cases: list[Case]) -> str:
    lines = []
    for case in cases:
        point = case.best or min(case.points, key=lambda point: point.error, default=None)
        figures = [""] * 6
        if point:
            figures = [
                f"{point.tolerance:g}",
                f"{point.error:.1e}",
                _figure(point.seconds),
                _figure(case.points[0].setup_seconds),
                f"{case.points[0].peak_bytes / 2**20:.0f}",
                f"{point.evaluations:,}" if point.evaluations else "",
            ]
        remarks = "; ".join(filter(None, (point and point.settings, case.note)))
        lines.append([f"{case.problem} {case.grid}", case.solver, *figures, remarks])
    head = "Problem;Solver;Tolerance;Error;Solve (s);Set-up (s);Peak (MiB);Evaluations;Notes"
    notes = (
        "Each row is the fastest run that reached the error. Set-up (imports and compilation, "
        "with whatever the kernel cache held) and the whole process's peak memory are those of "
        "the first run in a fresh process. Both include reading the problem with SymPy, for the "
        "peers too."
    )
    return f"{markdown_table(head.split(';'), lines)}\n\n{notes}"


def _plot(cases: list[Case], path: Path) -> None:
    from matplotlib.figure import Figure

    panels: dict[str, list[Case]] = defaultdict(list)
    for case in cases:
        if case.points:
            panels[case.setting].append(case)
    if not panels:
        return
    columns = min(3, len(panels))
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(4 * columns + 2, 3.6 * rows), layout="constrained")
    families, legend = list(dict.fromkeys(solver.family for solver in SOLVERS.values())), {}
    for index, (title, members) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, columns, index)
        for case in members:
            family = SOLVERS[case.solver].family
            variant = [name for name, s in SOLVERS.items() if s.family == family].index(case.solver)
            finite = (point for point in case.points if point.error < BLOWN_UP)
            points = sorted(finite, key=lambda point: point.tolerance)
            (legend[case.solver],) = axes.loglog(
                [point.error for point in points],
                [point.seconds for point in points],
                ("o-", "s--", "^:")[variant],
                color="black" if family == OURS else f"C{families.index(family) - 1}",
                linewidth=2.5 if family == OURS else 1.2,
                markersize=4,
            )
        axes.axvline(members[0].target, color="grey", linestyle=":")
        axes.set(title=title, xlabel="largest error", ylabel="solve time (s)")
        axes.grid(alpha=0.3)
    figure.legend(legend.values(), legend.keys(), loc="outside right upper")
    figure.savefig(path, dpi=110)
