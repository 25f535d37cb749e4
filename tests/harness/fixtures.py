"""Fixtures for tests that drive the daemon."""

import pytest

from tests.harness import Rig


@pytest.fixture
def rig():
    with Rig() as rig:
        yield rig


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    return request.param
