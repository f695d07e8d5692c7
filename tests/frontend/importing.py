"""Runs a model as it is once imported and partitioned, in float."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from support import analyse

from vitis_offload.pipeline.execution import HostModel


def imported_outputs(model, *inputs):
    """The analysis, and the outputs for these inputs."""
    analysis = analyse(model, *inputs)
    with tempfile.TemporaryDirectory() as folder:
        host = HostModel(analysis.partition, analysis.imported.input_names, Path(folder, "model.so"))
        return analysis, host.bound()(analysis.model.examples)


def assert_same(actual, expected, name=""):
    expected = expected.detach().numpy() if torch.is_tensor(expected) else expected
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), name
    peak = np.abs(expected[np.isfinite(expected)].astype(np.float64)).max(initial=0)
    np.testing.assert_allclose(actual, expected, 1e-4, 1e-5 * min(peak, 10), err_msg=name)
