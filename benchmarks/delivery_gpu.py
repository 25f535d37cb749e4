"""The `mask` example in the real daemon: from a captured frame in its slot to `borrow` in this process.

python -m benchmarks.delivery_gpu --backend cuda
"""

import argparse
import time

import numpy as np
import tomlkit

from tests.harness import ROOT, Rig

WARM_UP_FRAMES = 15


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--backend", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--frames", type=int, default=300)
    parser.add_argument("--fps", type=float, default=30)
    options = parser.parse_args()

    example = tomlkit.parse((ROOT / "examples" / "mask.toml").read_text()).unwrap()
    ages_ms, missed = [], 0
    with Rig() as rig, rig.subscribe("mask") as subscriber:
        config = rig.config(
            example["stage"], example["source"] | {"fps": options.fps}, log={"interval_s": 3600}
        )
        daemon = rig.start(config, backend=options.backend)
        for _ in range(WARM_UP_FRAMES):
            subscriber.recv(60)
        for _ in range(options.frames):
            with subscriber.borrow(10) as frame:
                ages_ms.append((time.monotonic_ns() - frame.monotonic_ns) / 1e6)
                missed += frame.missed
                height, width = frame.image.shape
        daemon.stop()
        rows = daemon.wait_for("latency")["stages"]

    median, p99 = np.percentile(ages_ms, [50, 99])
    print(f"mask, {width}×{height} at {options.fps:g} a second on {options.backend}, slot to borrow:")
    print(f"  median {median:.3f} ms (target under 1), p99 {p99:.3f} ms (target under 2)")
    print(f"  worst {max(ages_ms):.3f} ms; {len(ages_ms)} frames, {missed} missed")
    print("  the daemon's medians, ms:", ", ".join(f"{row} {ms['p50_ms']:.3f}" for row, ms in rows.items()))


if __name__ == "__main__":
    main()
