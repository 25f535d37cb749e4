"""Start the daemon on its demo scene, subscribe from this process, and show what came of it."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from pipeline.daemon.logs import latency_table
from vidmill import Frame, Subscriber

FRAMES = 90
PICTURE = Path("demo-output/before-after.png")
CONFIG = Path(__file__).with_name("mask.toml")


def receive(subscriber: Subscriber, daemon: subprocess.Popen) -> Frame:
    """The next frame. The first may wait for kernels to compile."""
    while daemon.poll() is None:
        try:
            return subscriber.recv(timeout=0.5)
        except TimeoutError:
            pass
    raise ChildProcessError


def watch(endpoint: str, daemon: subprocess.Popen) -> np.ndarray:
    """Follow the mask for a while, and return one frame beside its mask."""
    with Subscriber(endpoint, "mask") as masks:
        ages_ms = []
        for _ in range(FRAMES):
            mask = receive(masks, daemon)
            ages_ms.append((time.monotonic_ns() - mask.monotonic_ns) / 1e6)
        print(f"This process received {FRAMES} masks, a median of {np.median(ages_ms):.2f} ms after capture.")
        with Subscriber(endpoint, "source") as sources:  # any stage is published once it is asked for
            source = receive(sources, daemon)
            while source.seq != mask.seq:
                if source.seq < mask.seq:
                    source = receive(sources, daemon)
                else:
                    mask = receive(masks, daemon)
    return np.hstack([source.image, cv2.cvtColor(mask.image, cv2.COLOR_GRAY2BGR)])


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        # A socket of its own keeps the demo apart from any daemon that is already running.
        endpoint, config, log = f"ipc://{folder}/demo.sock", Path(folder, "demo.toml"), Path(folder, "log")
        config.write_text(f'{CONFIG.read_text()}[publish]\nendpoint = "{endpoint}"\n[log]\ninterval_s = 3600')
        print(f"Running the stages of {CONFIG.name} in a daemon...", flush=True)
        with log.open("w") as stderr:
            daemon = subprocess.Popen([sys.executable, "-m", "pipeline", "run", config], stderr=stderr)
        try:
            picture = watch(endpoint, daemon)
        except ChildProcessError:
            sys.exit(f"The daemon stopped:\n{log.read_text()}")
        finally:
            daemon.terminate()
            daemon.wait()
        lines = [line for line in log.read_text().splitlines() if line.startswith("{")]
    events = {entry["event"]: entry for entry in map(json.loads, lines)}
    if "no_gpu" in events:
        print(f"OpenCV ran the stages on the CPU ({events['no_gpu']['reason']}).")
    report = events["latency"]
    print(f"\nThe daemon's latency on {report['backend']}, at {report['fps']} frames a second:")
    print(latency_table(report["stages"]))
    PICTURE.parent.mkdir(exist_ok=True)
    PICTURE.write_bytes(cv2.imencode(".png", picture)[1].data)
    print(f"\nA frame and its mask are in {PICTURE}")


if __name__ == "__main__":
    main()
