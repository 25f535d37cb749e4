"""What an open tuning page adds to the daemon's p99 frame latency.

A second process stands in for the browser. It asks for what the page asks for, as often: the state, the
source and the mask, and the pixel under a hovering pointer. Closed and open periods alternate.

Run it from the repository: python -m benchmarks.tune_latency --backend cuda
"""

from __future__ import annotations

import contextlib
import json
import multiprocessing
import subprocess
import sys
import time
import urllib.request
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np

from tests.harness import DEADLINE_S, Rig, wait_until
from vidmill import Subscriber

CONFIG = Path(__file__).parents[1] / "examples" / "mask.toml"
STATE_PERIOD_S, PICTURE_PERIOD_S = 0.5, 0.033  # as in page.js
PANES = ["source", "mask"]
PANE_WIDTH = 1280
ROUNDS = 2


def browse(url: str, views: Any) -> None:
    def post(route: str, **body: Any) -> Any:
        with urllib.request.urlopen(f"{url}api/{route}", json.dumps(body).encode()) as reply:
            return json.load(reply)

    state_due_s = 0.0
    while True:
        began_s = time.monotonic()
        if began_s >= state_due_s:
            state_due_s = began_s + STATE_PERIOD_S
            post("state")
        view = post("view", viewer="benchmark", stages=PANES, width=PANE_WIDTH)
        if all(view["pictures"]):
            views.value += 1
            for pane in PANES:
                post("pixel", viewer="benchmark", view=view["view"], picture=pane, x=0, y=0)
        time.sleep(max(0.0, began_s + PICTURE_PERIOD_S - time.monotonic()))


@contextlib.contextmanager
def open_page(url: str) -> Iterator[Any]:
    """Gives the count of views received, once they flow."""
    context = multiprocessing.get_context("spawn")
    views = context.Value("i", lock=False)
    browser = context.Process(target=browse, args=(url, views))
    browser.start()
    try:
        wait_until(lambda: views.value >= 5)
        yield views
    finally:
        browser.kill()
        browser.join()


def measure(subscriber: Subscriber, seconds: float) -> list[tuple[float, int]]:
    """Each mask's age in ms when this process holds it, and the frames missed before it."""
    subscriber.recv(DEADLINE_S)  # it was waiting before the period began
    samples, end_s = [], time.monotonic() + seconds
    while time.monotonic() < end_s:
        with subscriber.borrow(DEADLINE_S) as frame:
            samples.append(((time.monotonic_ns() - frame.monotonic_ns) / 1e6, frame.missed))
    return samples


@click.command(help=__doc__)
@click.option("--backend", type=click.Choice(["cuda", "cpu"]), default="cuda", show_default=True)
@click.option("--seconds", default=10.0, show_default=True, help="Measured time, closed and open each.")
def main(backend: str, seconds: float) -> None:
    samples: dict[str, list[tuple[float, int]]] = defaultdict(list)
    shown = 0
    with Rig() as rig, rig.subscribe("mask", CONFIG.stem) as subscriber:
        command = [sys.executable, "-m", "pipeline", "tune", str(CONFIG), "--listen", "127.0.0.1:0"]
        rig.start(CONFIG, backend=backend)
        with subprocess.Popen(command, env=rig.env, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = server.stdout.readline().split()[-1]
                for _ in range(ROUNDS):
                    wait_until(lambda: not rig.control(CONFIG.stem).status()["subscribers"].get("source"))
                    samples["closed"] += measure(subscriber, seconds / ROUNDS)
                    with open_page(url) as views:
                        shown -= views.value
                        samples["open"] += measure(subscriber, seconds / ROUNDS)
                        shown += views.value
            finally:
                server.kill()

    click.echo(f"{CONFIG.name} on {backend}: captured frame to `borrow` in another process")
    p99_ms = {}
    for page, rows in samples.items():
        ages_ms, missed = zip(*rows, strict=True)
        p50_ms, p99_ms[page] = np.percentile(ages_ms, [50, 99])
        click.echo(
            f"page {page:6}  p50 {p50_ms:.3f} ms  p99 {p99_ms[page]:.3f} ms  max {max(ages_ms):.3f} ms  "
            f"{len(rows)} frames, {sum(missed)} missed"
        )
    added_ms = p99_ms["open"] - p99_ms["closed"]
    click.echo(f"The page, at {shown / seconds:.0f} views a second, adds {added_ms:.3f} ms to the p99")


if __name__ == "__main__":
    main()
