"""Draws the README's chart from docs/benchmark.json, and prints the table for docs/performance.md.

pip install matplotlib
python -m benchmarks.chart
"""

import json
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
PEERS = ("CV-CUDA", "NPP", "kornia-rs")
OURS, THEIRS = "#0f9d8a", "#aab2bd"


def fastest_peer(result):
    return min((peer["us"], name) for name, peer in result["peers"].items())


def figure(us):
    return f"{us:.1f}" if us < 100 else f"{us:,.0f}"


def table_row(result):
    peers = (figure(result["peers"][name]["us"]) if name in result["peers"] else "" for name in PEERS)
    ours, ratio = figure(result["kernels_us"]), fastest_peer(result)[0] / result["kernels_us"]
    others = (figure(result[key]) for key in ("copy_us", "host_to_host_us", "cpu_us"))
    return "| " + " | ".join([f"`{result['name']}`", f"**{ours}**", *peers, f"{ratio:.2f}", *others]) + " |"


def draw(results, device):
    plt.rcParams.update({"font.size": 10})
    chart, axes = plt.subplots(figsize=(8.6, 4.6), layout="constrained")
    for y, result in enumerate(results):
        ours, (theirs, peer) = result["kernels_us"], fastest_peer(result)
        axes.barh([y - 0.19, y + 0.19], [theirs / ours, 1], 0.36, color=[OURS, THEIRS])
        labels = f"vidmill, {figure(ours)} µs: {theirs / ours:.1f}×", f"{peer}, {figure(theirs)} µs"
        axes.text(theirs / ours + 0.2, y - 0.17, labels[0], va="center", weight="bold", size=9)
        axes.text(1.2, y + 0.21, labels[1], va="center", color="#59636e", size=9)
    axes.set_yticks(range(len(results)), [result["name"] for result in results])
    axes.set(xlim=(0, 1.3 * axes.get_xlim()[1]), ylim=(len(results) - 0.5, -0.5), xticks=[])
    axes.set_title(f"Kernel speed against the fastest other GPU library, on an {device}", loc="left")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    chart.savefig(DOCS / "images/benchmark.png", dpi=130)


def main():
    run = json.loads((DOCS / "benchmark.json").read_text(encoding="utf-8"))
    draw(run["results"], run["device"].split(",")[0])
    print("\n".join(map(table_row, run["results"])))


if __name__ == "__main__":
    main()
