"""The host's own cost of a frame: the daemon on 64×48 frames, whose pixels cost almost nothing.

    python -m benchmarks.overhead [--against CHECKOUT] [--cameras N] [--backend cpu|cuda]

It gives a frame's age as it is published (`total`) and as a subscriber borrows its blobs, and the daemon's
CPU time and wake-ups for each frame. With --against, another checkout's daemon takes turns with this one's.
"""

import os
import time
from pathlib import Path

import click
import numpy as np

from tests.harness import ROOT, Rig

STAGES = [
    {"op": "hsv"},
    {"op": "in_range", "low": [170, 100, 60], "high": [10, 255, 255]},
    {"op": "open", "size": 11},
    {"op": "close", "size": 21},
    {"op": "blobs"},
]
KEPT_FRAMES = 600  # the demo draws each of these once, and then repeats them


def scheduled(pid: int) -> np.ndarray:
    """A process's nanoseconds on a core, and how often its threads were put on one."""
    threads = [path.read_text().split() for path in Path(f"/proc/{pid}/task").glob("*/schedstat")]
    return np.array(threads, np.int64).sum(axis=0)[[0, 2]]


def measure(checkout: Path, backend: str, cameras: int, fps: float, seconds: float) -> list[float]:
    with Rig() as rig, rig.subscribe("blobs", "cam0") as subscriber:
        source = {"uri": "demo:64x48", "fps": fps}
        configs = [rig.config(STAGES, source, f"cam{number}") for number in range(cameras)]
        path = os.pathsep.join([str(checkout), rig.env["PYTHONPATH"]])
        pid = rig.start(*configs, backend=backend, env={"PYTHONPATH": path}).process.pid
        while subscriber.recv(120).seq < min(KEPT_FRAMES, 10 * fps):
            pass
        ages_ms, before = [], scheduled(pid)
        for _ in range(round(seconds * fps)):
            with subscriber.borrow(10) as frame:
                ages_ms.append((time.monotonic_ns() - frame.monotonic_ns) / 1e6)
        total_ms = rig.control("cam0").status()["latency"]["total"]["p50_ms"]
        cpu_ns, wakes = (scheduled(pid) - before) / (len(ages_ms) * cameras)
    return [total_ms, *np.percentile(ages_ms, [50, 99]), cpu_ns / 1e6, wakes]


@click.command(help=__doc__)
@click.option("--against", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option("--backend", type=click.Choice(["cpu", "cuda"]), default="cuda", show_default=True)
@click.option("--cameras", default=1, show_default=True)
@click.option("--fps", default=60.0, show_default=True)
@click.option("--seconds", default=5.0, show_default=True)
@click.option("--rounds", default=3, show_default=True)
def main(against: Path | None, backend: str, cameras: int, fps: float, seconds: float, rounds: int) -> None:
    checkouts = {"this": ROOT} | ({"the other": against} if against else {})
    runs = [
        [measure(each, backend, cameras, fps, seconds) for each in checkouts.values()] for _ in range(rounds)
    ]
    rows = dict(zip(checkouts, np.median(runs, axis=0), strict=True))
    if against:
        rows["ratio"] = rows["this"] / rows["the other"]
    print("checkout     total ms  age p50 ms  age p99 ms      CPU ms    wake-ups")
    for name, row in rows.items():
        print(f"{name:9}", *(f"{figure:11.3f}" for figure in row))


if __name__ == "__main__":
    main()
