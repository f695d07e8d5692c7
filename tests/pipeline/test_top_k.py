"""Top-k runs with TVM's small runtime alone, as on a board."""

import numpy as np
import pytest
import torch
from support import Net, analyse, noise

from vitis_offload.pipeline.execution import HostModel


@pytest.mark.parametrize(("count", "axis", "largest"), [(5, 1, True), (9, 2, False), (1, 3, True), (11, 1, True)])
def test_it_gives_pytorchs_values_and_needs_no_other_library(count, axis, largest, tmp_path):
    x = noise((2, 11, 9, 4))
    analysis = analyse(Net(lambda x: tuple(x.topk(count, axis, largest))), x.shape)
    run = HostModel(analysis.partition, analysis.imported.input_names, tmp_path / "cpu.so").bound()
    assert all(map(np.array_equal, run([x]), torch.tensor(x).topk(count, axis, largest)))
    assert np.array_equal(run([0 * x])[1], np.indices(run([x])[1].shape)[axis])
    assert b"tvm.contrib" not in (tmp_path / "cpu.so").read_bytes()
