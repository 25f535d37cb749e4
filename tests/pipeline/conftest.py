import contextlib

import pytest

from pipeline import Pipeline


@pytest.fixture(params=["opencv", "kernels"])
def build(request, monkeypatch):
    """Makes a `Pipeline` on OpenCV, then on the kernels: the GPU's if there is one, else the simulator's."""
    if request.param == "kernels":
        # NUMBA_ENABLE_CUDASIM would turn Numba into the simulator for every later test.
        kernels = request.getfixturevalue("kernels")
        monkeypatch.setattr("pipeline.embedded.open_backend", lambda name: kernels)
    with contextlib.ExitStack() as stack:
        yield lambda stages, **options: stack.enter_context(Pipeline(stages, "cpu", **options))
