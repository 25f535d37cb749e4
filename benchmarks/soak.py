"""A million small frames with reconnects, reloads and subscribers coming and going: does anything grow?

    python -m benchmarks.soak [--frames N] [--backend cpu|cuda]

One daemon runs two cameras: a fast generated one, and one fed by a second daemon that is killed and
restarted at another size. The exit status is 1 if memory, GPU memory, threads or descriptors grew, or if
SIGTERM takes over 2 s to end a daemon whose sources hang.
"""

import itertools
import os
import statistics
import subprocess
import time
from pathlib import Path

import click

from pipeline.config import load_config
from tests.harness import ROOT, Rig, wait_until

ALLOWED_GROWTH = {"memory_mb": 8, "gpu_memory_mb": 4, "threads": 1, "descriptors": 2}
CAMERAS = ("fast", "live")
MASK = load_config(ROOT / "examples/mask.toml").tables


def usage(pid: int, backend: str) -> dict[str, float]:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    used = {
        "memory_mb": int(status["VmRSS"].split()[0]) / 1024,
        "threads": int(status["Threads"]),
        "descriptors": len(list(Path(f"/proc/{pid}/fd").iterdir())),
    }
    if backend == "cuda":
        query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
        for line in subprocess.check_output(query, text=True).splitlines():
            if line.startswith(f"{pid}, "):  # a Jetson lists no process
                used["gpu_memory_mb"] = float(line.split()[1])
    return used


def write_configs(rig: Rig, cycle: int, fps: int) -> list[Path]:
    stages = [{**table, "size": 3 + 2 * (cycle % 2)} if "size" in table else table for table in MASK]
    fast = {"uri": ("demo:32x24", "demo:40x20")[cycle // 2 % 2], "fps": fps}
    return [rig.config(stages, fast, name="fast"), rig.config(stages, rig.endpoint("upstream"), name="live")]


def disturb(rig: Rig, cycle: int) -> None:
    """Bring the live camera up, let subscribers of each kind come and go, and pull the camera's plug."""
    source = {"uri": ("demo:32x24", "demo:48x32")[cycle % 2], "fps": 200}
    upstream = rig.start(rig.config([], source, name="upstream"))
    for camera in CAMERAS:
        rig.control(camera).set("in_range", low=[cycle % 20, 60, 60])
        for output, options in (("mask", {}), ("hsv", {"queue": 8}), ("source", {"encoding": "png"})):
            with rig.subscribe(output, camera, **options) as subscriber:
                for _ in range(20):
                    subscriber.recv(120)
    upstream.process.kill()
    upstream.wait()
    wait_until(lambda: rig.control("live").status()["state"] == "down")


def seconds_to_stop(backend: str) -> float:
    with Rig() as rig:
        os.mkfifo(rig.folder / "pipe")
        uris = {"pipe": "pipe", "gst": "gst:filesrc location=pipe", "sound": "demo:"}
        daemon = rig.start(*(rig.config(MASK, uri, name) for name, uri in uris.items()), backend=backend)
        daemon.wait_for("source_down", 2)
        began_s = time.monotonic()
        assert daemon.stop() == 0
        return time.monotonic() - began_s


@click.command(help=__doc__)
@click.option("--frames", default=1_000_000, show_default=True)
@click.option("--fps", default=10_000, show_default=True, help="What the fast camera offers.")
@click.option("--backend", type=click.Choice(["cpu", "cuda"]), default="cuda", show_default=True)
def main(frames: int, fps: int, backend: str) -> None:
    samples, began_s = [], time.monotonic()
    with Rig() as rig:
        daemon = rig.start(*write_configs(rig, 0, fps), backend=backend)
        with rig.subscribe("mask", "fast") as stalled:  # it keeps the mask published, and stops reading
            stalled.recv(120)
            for cycle in itertools.count(1):
                disturb(rig, cycle)
                write_configs(rig, cycle, fps)
                daemon.reload()
                daemon.wait_for("reloaded", cycle * len(CAMERAS))
                samples.append(usage(daemon.process.pid, backend))
                done = sum(rig.control(camera).status()["frames"] for camera in CAMERAS)
                print(f"{done:9} frames:", *(f"{name} {value:.5g}" for name, value in samples[-1].items()))
                if done >= frames and cycle >= 12:
                    break
        assert daemon.stop() == 0
    print(f"\n{done} frames, {cycle} reconnects and reloads, {time.monotonic() - began_s:.0f} s on {backend}")
    quarter, grew = len(samples) // 4, []
    for name in samples[0]:
        # The first quarter fills caches and pools.
        early = statistics.median(sample[name] for sample in samples[quarter : 2 * quarter])
        late = statistics.median(sample[name] for sample in samples[-quarter:])
        print(f"{name}: {early:.5g} in the second quarter, {late:.5g} in the last")
        grew += [name] if late - early > ALLOWED_GROWTH[name] else []
    print(f"SIGTERM with hung sources: {(stop_s := seconds_to_stop(backend)):.2f} s")
    if grew:
        raise click.ClickException(f"not flat: {', '.join(grew)}")
    if stop_s > 2:
        raise click.ClickException("it was slow to stop")


if __name__ == "__main__":
    main()
