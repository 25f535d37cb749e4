"""The GPU, and every kernel on it against known answers."""

from __future__ import annotations

from collections.abc import Iterator

from pipeline.doctor.finding import Finding
from pipeline.executors import open_backend
from pipeline.executors.base import BackendError

_MEND_GPU = (
    "on a Jetson, run sudo deploy/systemd/install.sh; on a PC, install NVIDIA's driver, then run "
    "pip install '.[cu12]' or '.[cu13]' in the checkout; with no GPU, use --backend cpu"
)
_MEND_KERNEL = "mend any failure above and run this again; if it stays, report it with this whole output"


def check_gpu() -> Iterator[Finding]:
    try:
        backend = open_backend("cuda")
    except BackendError as error:
        yield Finding("fail", "GPU", str(error), _MEND_GPU)
        return
    yield Finding("ok", "GPU", backend.device)

    from pipeline.bench.selftest import check_kernels

    try:
        for op, problem in check_kernels(backend):
            if problem:
                yield Finding("fail", "kernel", f"{op}: {problem}", _MEND_KERNEL)
            else:
                yield Finding("ok", "kernel", f"{op} equals OpenCV")
    except BackendError as error:
        yield Finding("fail", "kernel", str(error), _MEND_KERNEL)
