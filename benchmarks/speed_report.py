"""Turns the output of `time_choices.py --peer --tuned` into the tables and the chart of docs/performance.md.

python benchmarks/speed_report.py RESULTS.jsonl CHART.png
"""

import json
import statistics
import sys
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

DIRECTIONS = {"backward_weight": "#2b6cb0", "backward_data": "#dd6b20"}
Layers = dict[str, dict[str, dict[str, Any]]]


def print_summary(reports: list[dict[str, Any]]) -> None:
    def kind(report: dict[str, Any]) -> str:
        if "_g" in report["name"] or "_c3_" in report["name"]:
            return "Grouped and depthwise" if "_g" in report["name"] else "Stem and patch embedding"
        direction = report["direction"].replace("_", " ")
        return f"ResNet-50 after the stem, {direction}" if report["name"].startswith("fp16") else "Other dense layers"

    dense = [one for one in reports if not kind(one).startswith(("Grouped", "Stem"))]
    rows = {"All": reports, "All dense layers": dense}
    rows |= {name: [one for one in reports if kind(one) == name] for name in sorted(set(map(kind, reports)))}
    print("| Cases | Count | cuDNN's time over ckgen's | cuDNN wins | Lowest | ckgen's time over the floor |")
    print("|---|" + "---:|" * 5)
    for name, chosen in rows.items():
        ratios = [one["ratio"] for one in chosen]
        floor = statistics.geometric_mean(one["us"] / one["floor_us"] for one in chosen)
        mean, wins = statistics.geometric_mean(ratios), sum(ratio < 1 for ratio in ratios)
        print(f"| {name} | {len(ratios)} | {mean:.2f} | {wins} | {min(ratios):.2f} | {floor:.2f} |")
    print()


def print_table(layers: Layers) -> None:
    print("| Layer | Weight: ckgen | cuDNN | Ratio | Floor | Data: ckgen | cuDNN | Ratio | Floor |")
    print("|---|" + "---:|" * 8)
    for name, cases in layers.items():
        cells = [
            f"{one['us']:.1f} | {one['peer_us']:.1f} | {one['ratio']:.2f} | {one['floor_us']:.1f}"
            for one in map(cases.get, DIRECTIONS)
        ]
        print(f"| `{name}` | {' | '.join(cells)} |")


def draw(layers: Layers, card: str, path: str) -> None:
    figure = Figure(figsize=(8, 1 + 0.19 * len(layers)), layout="constrained")
    axes = figure.subplots()
    for direction, colour in DIRECTIONS.items():
        axes.scatter(
            [cases[direction]["ratio"] for cases in layers.values()], list(layers), 18, colour, label=direction
        )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="cuDNN's time over ckgen's; right of 1, ckgen is faster", title=card)
    low, high = axes.get_xlim()
    ticks = [tick for tick in (0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 4, 8) if low <= tick <= high]
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.tick_params(labelsize=7)
    axes.grid(alpha=0.25)
    axes.set_ylim(len(layers), -1)
    axes.legend(fontsize=8)
    figure.savefig(path, dpi=110)


def main() -> None:
    reports = [json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()]
    layers: Layers = {}
    for report in reports:
        report["us"] = report["choices"][0]["us"]
        report["ratio"] = report["peer_us"] / report["us"]
        layers.setdefault(report["name"], {})[report["direction"]] = report
    print_summary(reports)
    print_table(layers)
    draw(layers, reports[0]["device"], sys.argv[2])


if __name__ == "__main__":
    main()
