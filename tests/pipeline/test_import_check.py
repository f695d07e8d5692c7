"""The check that stands between an importer's fault and a bundle."""

import random

import numpy as np
import pytest
import torch
from support import Net, analyse, noise
from torch import nn
from torch.nn import functional as F

from vitis_offload.errors import OffloadError, VerificationError
from vitis_offload.frontend.loading import load_model
from vitis_offload.pipeline.checks.import_check import check_import, compare_with_original

SHAPE = (1, 3, 8, 8)


@pytest.mark.parametrize("axis", [1, 2, 3])
def test_small_values_cannot_hide_beside_large_ones(axis):
    expected = 1000 * noise((1, 5, 6, 7))
    scores = (slice(None),) * axis + (4,)
    expected[scores] /= 5000
    actual = expected * (1 + 1e-5 * noise(expected.shape, 1))
    assert compare_with_original(["y"], [expected], [actual]) < 1e-4
    actual[scores] *= 1.2
    with pytest.raises(VerificationError, match=f"by 20% in float, at index 4 of axis {axis}"):
        compare_with_original(["y"], [expected], [actual])


def test_rounding_in_a_score_near_zero_is_no_fault():
    expected = noise((1, 1000))
    expected[0, 7] = 1e-8
    assert compare_with_original(["y"], [expected], [expected + np.float32(1e-6)]) < 1e-6


def test_one_wrong_column_of_whole_numbers():
    expected = np.arange(100 * 100).reshape(100, 100)
    actual = expected.copy()
    actual[3, 3] = 0  # as a near tie may
    compare_with_original(["y"], [expected], [actual])
    actual[:, -1] = 0
    with pytest.raises(VerificationError, match="index 99 of axis 1"):
        compare_with_original(["y"], [expected], [actual])


def test_an_example_of_zeros_hides_nothing():
    model = load_model(Net(lambda x: x.flip(3)), torch.zeros(SHAPE))
    with pytest.raises(VerificationError, match="differs from the original"):
        check_import(model, ["y"], lambda inputs: inputs)


def test_a_model_that_is_itself_unsteady_is_given_room():
    model = load_model(Net(lambda x: torch.cat([x, (x + 1e-4 * x.flip(3)) - x], 1)), SHAPE)
    assert check_import(model, ["y"], lambda inputs: model.run(inputs[0] * np.float32(1 + 1e-6))) < 1e-5


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        return x * self.calls.add_(1)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Net(lambda x: x + torch.randn(3, 1, 1)), "randn.* draws random numbers"),
        (Net(lambda x: x * torch.rand_like(x)), "draws random numbers"),
        (Net(lambda x: F.dropout(x, 0.5)), "draws random numbers"),
        (Counting(), "changes its buffer calls on each call"),
    ],
)
def test_what_would_be_frozen_is_refused(model, message):
    with pytest.raises(OffloadError, match=message):
        analyse(model, SHAPE)


def test_pythons_own_random_numbers_are_named_too():
    model = load_model(Net(lambda x: x + random.uniform(1, 1000)), SHAPE)
    with pytest.raises(OffloadError, match="changes from call to call"):
        check_import(model, ["y"], lambda inputs: inputs)


def test_sorted_rows_may_swap_only_where_their_scores_tie():
    rows = np.float32([[5, 0.9], [70, 0.8], [30, 0.8], [9, 0.5], [40, 0.1]])[None]
    compare_with_original(["y"], [rows], [rows[:, [0, 2, 1, 3, 4]]])
    for wrong in (rows[:, [1, 0, 2, 3, 4]], rows[:, [0, 1, 1, 3, 4]]):
        with pytest.raises(VerificationError):
            compare_with_original(["y"], [rows], [wrong])
