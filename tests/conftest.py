"""Fixtures and skips that every test shares."""

import ctypes
import os
from pathlib import Path

import pytest

from pipeline.executors import open_backend
from tests.harness.fixtures import backend, rig  # noqa: F401

MEDIA = Path(os.environ.get("VIDMILL_TEST_MEDIA", Path(__file__).parents[2] / "shared" / "media"))


def has_gpu():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def pytest_collection_modifyitems(items):
    if not has_gpu():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs a CUDA GPU"))


@pytest.fixture
def media():
    if not MEDIA.is_dir():
        pytest.skip("needs the sample footage; set VIDMILL_TEST_MEDIA to its folder")
    return MEDIA


@pytest.fixture
def gpu():
    """The real CUDA backend, for tests that carry the `gpu` mark."""
    return open_backend("cuda")


@pytest.fixture
def kernels():
    """A backend that runs the CUDA kernels: on the GPU if there is one, else in the simulator."""
    if has_gpu():
        return open_backend("cuda")
    from pipeline.executors.simulator import SimulatedBackend

    return SimulatedBackend()
