"""Calibration data that shows the model too little."""

import numpy as np
import pytest
from support import noise
from torch import nn

import vitis_offload
from vitis_offload.pipeline.checks.variety import monotony_warnings

SHAPE = (1, 3, 8, 8)
PLAIN = np.float32([1, 2, 3]).reshape(1, 3, 1, 1) + np.zeros(SHAPE, np.float32)


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ([0 * PLAIN] * 4, "is constant"),
        ([PLAIN, 2 * PLAIN], "is constant"),
        ([noise(SHAPE)] * 3, "one sample, repeated"),
        ([noise(SHAPE), noise(SHAPE, 1)] * 8, "only 2 differ"),
        ([noise(SHAPE), PLAIN, noise(SHAPE, 1)], None),
        ([noise(SHAPE)], None),
    ],
)
def test_what_is_too_little(samples, message):
    warnings = monotony_warnings([[x, np.ones(2)] for x in samples])
    assert message in warnings[0] if message else not warnings


def test_the_build_warns(tmp_path):
    built = vitis_offload.build(nn.Conv2d(3, 4, 1), SHAPE, calib=noise(SHAPE).repeat(8, 0), output=tmp_path / "out")
    assert any("one sample, repeated" in warning for warning in built.report["warnings"])
