"""Capping a kernel's registers gains a tenth, but loses more than half once they spill to memory."""

import re

import numpy as np
import pytest

from tests.harness.oracle import plan_for


@pytest.mark.usefixtures("compiler")
@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize(
    "stage",
    [
        {"op": "gaussian", "size": 5},
        {"op": "gaussian", "size": 5, "border": "constant"},
        {"op": "gaussian", "size": 25},
        {"op": "resize", "scale": 1.5},
    ],
)
def test_no_more_than_a_few_registers_spill_on_orin(stage, channels):
    from cuda.core import Linker, LinkerOptions, ObjectCode

    from cuda_kernels.dialect.jit.compiler import compile_ptx

    (launch,) = plan_for([stage], np.zeros((2160, 3840, channels), np.uint8)).launches
    ptx = compile_ptx(launch.kernel.build(), 87)
    linker = Linker(
        ObjectCode.from_ptx(ptx.encode()), options=LinkerOptions(arch="sm_87", ptxas_options="-v")
    )
    linker.link("cubin")
    assert int(re.search(r"(\d+) bytes spill stores", linker.get_info_log())[1]) <= 16
