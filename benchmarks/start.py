"""Seconds from starting the daemon to a subscriber's first `mask`, with an empty kernel cache and again.

python -m benchmarks.start
"""

import time

from tests.harness import ROOT, Rig


def main():
    with Rig() as rig:
        rig.env["XDG_CACHE_HOME"] = str(rig.folder / "cache")
        for label in ("cold start", "restart"):
            with rig.subscribe("mask", "mask") as subscriber:
                began_s = time.monotonic()
                daemon = rig.start(ROOT / "examples/mask.toml", backend="cuda")
                subscriber.recv(120)
                print(f"{label}: {time.monotonic() - began_s:.2f} s")
            daemon.stop()


if __name__ == "__main__":
    main()
