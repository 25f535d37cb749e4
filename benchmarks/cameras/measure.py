"""From a 1080p camera's bytes to `blobs` in a subscriber, decoded on the GPU or the CPU, beside plain OpenCV.

    python -m benchmarks.cameras [mjpeg] [rtsp] [file] [eight] [together] [spread] [apart] [--against DIR]

A stream's latency starts when the camera began its last sending before the capture, so add a frame's period
for a client that waits for the next frame, as FFmpeg's RTSP does. A file's starts with its read.

`eight` MJPEG cameras each start when the daemon connects, so chance decides how their frames overlap. Those
of `together` send at the same instant, those of `spread` take even turns, and those of `apart` send together
to a daemon each. With --against, another checkout takes the place of the CPU's rows.
"""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import NamedTuple

import click
import cv2
import numpy as np

from benchmarks.cameras.servers import camera, h264, jpegs
from benchmarks.overhead import scheduled
from benchmarks.reader import importing, reading
from pipeline.config import load_config
from pipeline.sources.demo import Scene
from tests.harness import ROOT, Rig, wait_until

FPS = 60
OPENCV_FPS = 30  # a loop that cannot keep up would measure its queue
SETTLE_S = 0.7
PARTS = {  # the scheme, and each camera's phase
    "mjpeg": ("http", [None]),
    "rtsp": ("rtsp", [None]),
    "file": ("", [None]),
    "eight": ("http", [None] * 8),
    "together": ("http", [0] * 8),
    "spread": ("http", [number / 8 for number in range(8)]),
    "apart": ("http", [0] * 8),
}
STAGES = [*load_config(ROOT / "examples/mask.toml").tables, {"op": "blobs"}]
processes = multiprocessing.get_context("spawn")


class Row(NamedTuple):
    decoder: str
    fps: float
    dropped: int
    latency_ms: np.ndarray  # the median and the 99th percentile
    cpu_ms: float  # for each frame, on all threads
    stages: str = ""
    since_arrival_ms: float = 0  # the median, from when the daemon had the frame's last byte

    def __str__(self):
        timing = f"{self.latency_ms[0]:7.2f} {self.latency_ms[1]:7.2f} {self.cpu_ms:7.2f}"
        cores = self.cpu_ms * self.fps / 1e3
        return f"{self.decoder:7} {self.fps:6.1f} {self.dropped:7} {timing} {cores:6.2f}  {self.stages}"


def footage(picture, size):
    """A photograph that pans, with a sensor's noise."""
    photo = cv2.imread(picture) if picture else Scene(*size).draw(0, np.empty((*size[::-1], 3), np.uint8))
    photo = cv2.resize(photo, size, interpolation=cv2.INTER_CUBIC)
    noise = np.random.default_rng(0)
    return [cv2.add(np.roll(photo, 4 * n, 1), noise.integers(0, 8, photo.shape, np.uint8)) for n in range(30)]


def through_vidmill(cameras, source, backend, seconds, stages=STAGES, checkout=ROOT, apart=False):
    """`cameras` are pairs of a URI and the times of sending, which a file lacks."""
    names = [f"cam{number}" for number in range(len(cameras))]
    with Rig() as rig, ExitStack() as readers:
        log, env = {"interval_s": seconds / 2}, importing(checkout)
        configs = [
            rig.config(stages, {"uri": uri, **source}, name, log=log)
            for name, (uri, _) in zip(names, cameras, strict=True)
        ]
        groups = [[config] for config in configs] if apart else [configs]
        daemons = [rig.start(*group, backend=backend, env=env, wait=False) for group in groups]
        for daemon in daemons:
            daemon.wait_for("ready")
        wait_until(lambda: all(rig.control(name).status()["frames"] > FPS / 2 for name in names))
        times_ns = [readers.enter_context(reading(rig.endpoint(name), checkout)) for name in names]
        wait_until(lambda: all(rig.control(name).status()["subscribers"] for name in names))
        time.sleep(SETTLE_S)

        def look():
            statuses = [rig.control(name).status() for name in names]
            counts = (sum(status[key] for status in statuses) for key in ("frames", "dropped"))
            cpu_s = sum(scheduled(daemon.process.pid)[0] for daemon in daemons) / 1e9
            return np.array([time.monotonic(), cpu_s, *counts])

        before = look()
        time.sleep(seconds)
        elapsed_s, cpu_s, frames, dropped = look() - before
        readers.close()
        ages_ns, since_arrival_ns = [], []
        for times, (_, sent_ns) in zip(times_ns, cameras, strict=True):
            captured_ns, received_ns = np.transpose(times)
            since_arrival_ns += list(received_ns - captured_ns)
            if sent_ns is not None:
                sent_ns = sent_ns[sent_ns > 0]
                captured_ns = sent_ns[np.searchsorted(sent_ns, captured_ns) - 1]
            ages_ns += list((received_ns - captured_ns)[received_ns > before[0] * 1e9])
        rows = {name: row["p50_ms"] for name, row in daemon.events("latency")[-1]["stages"].items()}
        decoder = daemon.events("source_up")[-1]["decoder"]
    # A file's frame is read and decoded ahead of its time of capture.
    latency_ms = np.percentile(ages_ns, [50, 99]) / 1e6 + (rows["capture"] if sent_ns is None else 0)
    times = ", ".join(f"{name} {ms:.2f}" for name, ms in rows.items())
    return Row(
        decoder,
        frames / elapsed_s,
        int(dropped),
        latency_ms,
        cpu_s * 1e3 / frames,
        times,
        np.median(since_arrival_ns) / 1e6,
    )


def opencv_loop(uri, count):
    """The same job as a plain loop. Gives when each frame was begun and done, and the CPU time so far."""
    video = cv2.VideoCapture(uri, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])  # more would hold frames back
    small, large, times = np.ones((11, 11), np.uint8), np.ones((21, 21), np.uint8), []
    for _ in range(count):
        began_ns = time.monotonic_ns()
        mask = cv2.inRange(cv2.cvtColor(video.read()[1], cv2.COLOR_BGR2HSV), (20, 60, 60), (90, 255, 255))
        mask = cv2.morphologyEx(cv2.morphologyEx(mask, cv2.MORPH_OPEN, small), cv2.MORPH_CLOSE, large)
        cv2.connectedComponentsWithStats(mask)
        times.append((began_ns, time.monotonic_ns(), time.process_time_ns()))
        if "://" not in uri:
            time.sleep(max(1 / OPENCV_FPS - (times[-1][1] - began_ns) / 1e9, 0))
    return np.array(times)


def through_opencv(uri, sent_ns, seconds, pool):
    count = round(OPENCV_FPS * seconds)
    settling = round(OPENCV_FPS * 3 * SETTLE_S)  # to work off what piled up while it opened
    began_ns, done_ns, cpu_ns = pool.submit(opencv_loop, uri, settling + count).result()[settling:].T
    if sent_ns is not None:
        began_ns = sent_ns[settling:][:count]
    fps, cpu_ms = (count - 1) * 1e9 / np.ptp(done_ns), np.ptp(cpu_ns) / 1e6 / (count - 1)
    return Row("OpenCV", fps, 0, np.percentile(done_ns - began_ns, [50, 99]) / 1e6, cpu_ms)


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--against", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option("--seconds", default=5.0, show_default=True)
@click.option("--size", type=(int, int), default=(1920, 1080), show_default=True)
@click.option("--picture", type=click.Path(exists=True), help="A photograph; by default, the demo's scene.")
@click.option("--backend", type=click.Choice(["cpu", "cuda"]), default="cuda", show_default=True)
def main(parts, against, seconds, size, picture, backend):
    parts, images = parts or list(PARTS), footage(picture, size)
    with Rig() as scratch, ProcessPoolExecutor(1, processes) as pool:
        clip = scratch.folder / "clip.mp4"
        frames = {"http": jpegs(images)}
        if {"rtsp", "file"} & set(parts):
            frames["rtsp"] = h264(images, clip, repeats=round(2 * seconds) + 60)
        for scheme, encoded in frames.items():
            print(f"{scheme}: {np.mean(list(map(len, encoded))) / 1e3:.0f} kB a frame")
        print("source   decoder    fps dropped  p50 ms  p99 ms  CPU ms  cores  the daemon's rows, p50 ms")

        def one(scheme, fps, phase=None):
            return camera(scheme, frames[scheme], fps, phase) if scheme else nullcontext((str(clip), None))

        for part in parts:
            scheme, phases = PARTS[part]
            beside_the_cpu = len(phases) == 1 and not against
            turns = [("gpu", ROOT), *[("cpu", ROOT)] * beside_the_cpu, *[("gpu", against)] * bool(against)]
            for decode, checkout in turns:
                source = {"decode": decode if backend == "cuda" else "cpu", "fps": FPS}
                with ExitStack() as stack:
                    cameras = [stack.enter_context(one(scheme, FPS, phase)) for phase in phases]
                    row = through_vidmill(
                        cameras, source, backend, seconds, STAGES, checkout, part == "apart"
                    )
                print(f"{part if checkout is ROOT else ' other':8}", row, flush=True)
            if beside_the_cpu:
                with one(scheme, OPENCV_FPS) as (uri, sent_ns):
                    print(f"{part:8}", through_opencv(uri, sent_ns, seconds, pool), flush=True)
