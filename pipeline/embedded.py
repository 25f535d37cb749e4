"""`Pipeline`: the daemon's engine, in the caller's process."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pipeline.executors import open_backend
from pipeline.executors.base import Executor
from pipeline.plan import make_plan
from stages.chain import choose_outputs, read_chain
from stages.format import Format, Space


class Pipeline:
    """Runs stages, given as the config's tables, on one frame at a time."""

    def __init__(
        self,
        stages: Sequence[Mapping[str, Any]],
        backend: str = "auto",
        *,
        outputs: Sequence[str] | None = None,
        fuse: bool = True,
        space: Space | None = None,
    ) -> None:
        self._chain = read_chain(stages)
        self._outputs = choose_outputs(self._chain, outputs)
        self._fuse, self._space = fuse, space
        self._backend = open_backend(backend)
        self._executor: Executor | None = None
        self._lock = threading.Lock()

    def process(self, image: Any, outputs: Sequence[str] | None = None) -> dict[str, Any]:
        names = self._outputs if outputs is None else choose_outputs(self._chain, outputs)
        format = Format.of(image.shape, image.dtype, self._space)
        plan = make_plan(self._chain, format, names, self._fuse)
        executor = self._backend.executor(plan, lanes=1)
        into = {name: np.empty(plan.formats[name].shape, plan.formats[name].element) for name in names}
        executor.submit(np.ascontiguousarray(image).reshape(format.shape), into)
        return executor.collect().outputs

    def close(self) -> None:
        pass

    def __enter__(self) -> Pipeline:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
