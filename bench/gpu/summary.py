"""The results of a check as a Markdown page. Of two results for the same thing, the later one counts."""

import collections

from bench.gpu.models import COMPILED, EAGER
from occfast_kernels.gpu.tiling import Tiling

_CONTENDERS = (*EAGER, *COMPILED)
_MEASURES = {
    "graph": ("In a CUDA graph, ms", 1e3),
    "call": ("Called from Python, ms", 1e3),
    "bytes": ("Peak memory of a step, MB", 1e-6),
}
_WORTH_A_CHANGE = 1.02  # A smaller gain may be noise.


def _table(heading, columns, rows):
    lines = [columns, ["---"] * len(columns), *rows]
    return [f"## {heading}", "", *("| " + " | ".join(line) + " |" for line in lines), ""] if rows else []


def outcomes(rows):
    return {row["name"]: row["outcome"] for row in rows if row["kind"] == "job"}


def _jobs(rows):
    counts = collections.Counter(outcomes(rows).values())
    failed = [f"- {name}" for name, outcome in outcomes(rows).items() if outcome == "failed"]
    return [f"Jobs: {', '.join(f'{n} {outcome}' for outcome, n in counts.items())}.", "", *failed, *[""] * bool(failed)]


def _models(rows, measure):
    heading, scale = _MEASURES[measure]
    cases = collections.defaultdict(dict)
    for row in rows:
        if row["kind"] == "model" and row["measure"] == measure:
            cases[row["case"]][row["contender"]] = scale * row["value"]
    lines = []
    for case, values in sorted(cases.items()):
        figures = [f"{values[name]:.4g}" if name in values else "" for name in _CONTENDERS]
        # The peer that is missing could be the best one.
        ratio = f"{min(values[name] for name in _CONTENDERS[1:]) / values['occfast']:.2f}" if all(figures) else ""
        lines.append([case, *figures, ratio])
    return _table(heading, ["Case", *_CONTENDERS, "Best peer / occfast"], lines)


def _kernels(rows):
    lines = []
    for work, kernels in sorted({row["work"]: row["kernels"] for row in rows if row["kind"] == "kernels"}.items()):
        for name, (launches, seconds) in sorted(kernels.items(), key=lambda item: -item[1][1])[:16]:
            lines.append([work, f"`{name[:70]}`", f"{launches:g}", f"{1e6 * seconds:.1f}"])
    return _table("The longest kernels", ["Work", "Kernel", "Launches", "µs"], lines)


def _tilings(rows):
    sweeps = {}
    for row in rows:
        if row["kind"] == "tiling":
            if row["in_table"]:
                sweeps[tuple(row["key"])] = []
            sweeps[tuple(row["key"])].append((row["value"], Tiling(*row["tiling"])))
    lines = []
    for key, times in sorted(sweeps.items()):
        best, tiling = min(times, key=lambda pair: pair[0])
        gain = times[0][0] / best
        entry = f"{key}: {tiling},  # {gain:.2f}x" if gain > _WORTH_A_CHANGE else f"# {key} stays:"
        lines.append(f"{entry} the best of {len(times)}")
    return ["## Entries for `TABLE` in gpu/tiling.py", "", "```", *lines, "```", ""] if lines else []


def summarise(rows):
    machines = list(dict.fromkeys(row["text"] for row in rows if row["kind"] == "machine"))
    models = [line for measure in _MEASURES for line in _models(rows, measure)]
    return "\n".join(["# GPU check", "", *machines, "", *_jobs(rows), *models, *_kernels(rows), *_tilings(rows)])
