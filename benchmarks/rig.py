"""Eight 1080p `mask` pipelines at 60 frames a second in one daemon, each with a subscriber: any drops?

    python -m benchmarks.rig [--seconds N] [--backend cpu|cuda]

Frames come from memory: each camera repeats one picture of the demo scene. The exit status is 1 if a
frame was dropped or a camera fell short of its rate.
"""

import multiprocessing
import time
from multiprocessing.synchronize import Event

import click
import cv2
import numpy as np

from pipeline.config import load_config
from pipeline.sources.demo import Scene
from tests.harness import ROOT, Rig, wait_until
from vidmill import Subscriber

SETTLE_S = 2


def read(endpoint: str, stop: Event) -> None:
    with Subscriber(endpoint) as subscriber:
        while not stop.is_set():
            with subscriber.borrow(120):
                pass


@click.command(help=__doc__)
@click.option("--seconds", default=60, show_default=True)
@click.option("--cameras", default=8, show_default=True)
@click.option("--fps", default=60, show_default=True)
@click.option("--backend", type=click.Choice(["cpu", "cuda"]), default="cuda", show_default=True)
def main(seconds: int, cameras: int, fps: int, backend: str) -> None:
    names = [f"cam{number}" for number in range(cameras)]
    stages = load_config(ROOT / "examples/mask.toml").tables
    processes = multiprocessing.get_context("spawn")
    stop = processes.Event()
    with Rig() as rig:
        picture = Scene(1920, 1080).draw(0, np.empty((1080, 1920, 3), np.uint8))
        cv2.imwrite(str(rig.folder / "frame.png"), picture)
        source = {"uri": "frame.png", "loop": True, "fps": fps}
        daemon = rig.start(*(rig.config(stages, source, name) for name in names), backend=backend)
        readers = [processes.Process(target=read, args=[rig.endpoint(n), stop], daemon=True) for n in names]
        for reader in readers:
            reader.start()
        wait_until(lambda: all(rig.control(name).status()["subscribers"] for name in names))
        time.sleep(SETTLE_S)
        before, began_s = [rig.control(name).status() for name in names], time.monotonic()
        time.sleep(seconds)
        after, elapsed_s = [rig.control(name).status() for name in names], time.monotonic() - began_s
        stop.set()
        for reader in readers:
            reader.join()
        reports = daemon.events("latency")
    print(f"{cameras} cameras at 1920×1080 on {backend}, {seconds} s; latency is of the last log interval")
    print("camera      fps  dropped  total p50 ms  total p99 ms")
    kept_up = True
    for name, first, last in zip(names, before, after, strict=True):
        rate, dropped = (last["frames"] - first["frames"]) / elapsed_s, last["dropped"] - first["dropped"]
        total = [report for report in reports if report["camera"] == name][-1]["stages"]["total"]
        print(f"{name:8} {rate:6.1f} {dropped:8} {total['p50_ms']:13.2f} {total['p99_ms']:13.2f}")
        kept_up &= dropped == 0 and rate > 0.99 * fps
    if not kept_up:
        raise click.ClickException("the daemon did not keep up")


if __name__ == "__main__":
    main()
