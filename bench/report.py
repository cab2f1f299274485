"""Ratios and a plot from the results of `make bench`: python -m bench.report out/bench.json plot.png"""

import json
import sys
from collections import defaultdict
from importlib import metadata
from pathlib import Path

import torch

PACKAGES = ("torch", "numba", "triton", "onnxruntime", "openvino")


def describe_machine(processor):
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    hardware = [processor, torch.backends.cpu.get_cpu_capability(), f"{torch.get_num_threads()} threads"]
    hardware += [torch.cuda.get_device_name()] if torch.cuda.is_available() else []
    return ", ".join(hardware + [f"{name} {installed[name]}" for name in PACKAGES if name in installed])


def gather(results):
    """{table: {work: {contender: value}}}, where a value is the median in milliseconds unless the test gave one."""
    found = defaultdict(lambda: defaultdict(dict))
    for entry in results["benchmarks"]:
        if "table" in (info := entry["extra_info"]):
            found[info["table"]][entry["group"]][info["contender"]] = info.get("value", 1e3 * entry["stats"]["median"])
        for table, work, ours, obvious in info.get("races", []):
            found[table][work] = {"occfast": ours, "obvious way": obvious}
    return found


def ratio(row):
    """The best of the others over the first contender."""
    first, *others = row.values()
    return min(others) / first if others else None


def tables(results):
    lines = [results["machine_info"]["occfast"]]
    for title, rows in gather(results).items():
        names = list(dict.fromkeys(name for row in rows.values() for name in row))
        lines += ["", f"| {title} | {' | '.join(names)} | Ratio |", "|---" * (len(names) + 2) + "|"]
        for work, row in rows.items():
            cells = [f"{float(f'{row[name]:.3g}'):,g}" if name in row else "" for name in names]
            lines.append(f"| {work} | {' | '.join(cells)} | {f'{ratio(row):.2f}' if ratio(row) else ''} |")
    return "\n".join(lines)


def plot(results, path):
    from matplotlib.figure import Figure

    rows = {work: row for title, table in gather(results).items() if "A step" in title for work, row in table.items()}
    figure = Figure(figsize=(7.5, 1 + 0.24 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colours = ["C0" if "train" in work else "C1" for work in rows]
    axes.bar_label(axes.barh(list(rows), [ratio(row) for row in rows.values()], color=colours), fmt="%.1f", padding=2)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.01)
    axes.set_xlabel("occfast's speed over the fastest alternative's")
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    saved = json.loads(Path(sys.argv[1]).read_text())
    print(tables(saved))
    if len(sys.argv) > 2:
        plot(saved, sys.argv[2])
