"""Times the configs of the checkout in the current folder, from a pinned frame to the last result.

Jobs come pickled on standard input, and figures leave as JSON. This module and `narrow` are lent to a
checkout that lacks them, so they use only names that the last release has too.
"""

import itertools
import json
import pickle
import statistics
import sys
import time
from contextlib import closing
from functools import partialmethod
from pathlib import Path

from benchmarks.narrow import narrow_stream
from pipeline.config import load_config
from pipeline.executors import gpu
from pipeline.executors.driver import Stream
from pipeline.executors.runner import Runner
from stages.core.formats import Picture

WARM, FEWEST, SECONDS = 8, 15, 0.4


def median_ms(call):
    for _ in range(WARM):
        call()
    times = []
    while len(times) < FEWEST or sum(times) < SECONDS:
        start_s = time.perf_counter()
        call()
        times.append(time.perf_counter() - start_s)
    return statistics.median(times) * 1e3


def confine(backend, multiprocessors):
    """Every executor gets the narrow stream, and launches its kernels one by one, as for an old driver."""
    handle = narrow_stream(backend.gpu, multiprocessors).handle
    Stream.__init__ = partialmethod(Stream.__init__, borrowed=handle)
    backend.gpu.old, backend.multiprocessors = True, multiprocessors


def measure(backend, plan, frames):
    """The median, and the last frame's time in each of its steps."""
    slots = [backend.host_array(plan.captured) for _ in frames]
    for slot, frame in zip(slots, frames, strict=True):
        slot[...] = frame
    turns, into = (
        itertools.cycle(slots),
        {name: backend.host_array(plan.formats[name]) for name in plan.device_outputs},
    )
    with closing(Runner(backend, plan)) as runner:
        ms = median_ms(lambda: runner.run(next(turns), into))
        result = runner.run(next(turns), into)
    return {"ms": ms, "steps": result.stage_ms, "found": result.found}


def main():
    jobs, multiprocessors = pickle.load(sys.stdin.buffer)
    backend, plans = gpu.CudaBackend(), {}
    if multiprocessors:
        confine(backend, multiprocessors)
    for name, (frames, space) in jobs.items():
        if (path := Path(f"examples/ports/{name}.toml")).exists():
            plans[name] = load_config(path).plan(Picture.of(frames[0].shape, frames[0].dtype, space))
    backend.compile(*plans.values())
    results = {name: measure(backend, plan, jobs[name][0]) for name, plan in plans.items()}
    print(json.dumps({"device": backend.device, "results": results}))


if __name__ == "__main__":
    main()
