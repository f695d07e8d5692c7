"""Inputs and outputs that are not pixels: each keeps 20 dB, with no flag."""

import numpy as np
import pytest
import torch
from support import Net, import_file, noise, shared
from torch import nn
from torch.utils import _pytree as pytree

import vitis_offload
from vitis_offload.errors import OffloadError
from vitis_offload.fixedpoint import sqnr


def built_and_run(model, shape, folder, draw=torch.clone, seed=100):
    """The bundle, and for each output the model's values and the bundle's on new samples."""
    calib, fresh = (draw(torch.tensor(noise((count, *shape[1:]), x))) for count, x in ((16, seed), (32, seed + 1)))
    built = vitis_offload.build(model.eval(), shape, calib=calib, output=folder / "out")
    session = vitis_offload.load(built)
    with torch.no_grad():
        sides = [[pytree.tree_leaves(run(x[None])) for x in fresh] for run in (model, session)]
    assert len(built.report["subgraphs"]) == 1
    return built, list(zip(*([np.concatenate(output) for output in zip(*side)] for side in sides)))


@pytest.mark.parametrize(
    "name", ["generalized_mean_pool", "colour_beside_millimetres", "thermal_counts", "two_outputs_in_unlike_units"]
)
def test_real_case(name, tmp_path):
    cases = import_file(shared("real_cases.py"))
    make, (shape,), *_ = cases["CASES"][name]
    _, outputs = built_and_run(make(), shape, tmp_path, cases["DRAW"].get(name, torch.clone))
    assert min(sqnr(*pair) for pair in outputs) >= 20


@pytest.mark.parametrize("seed", [2, 5, 7])
def test_each_column_keeps_its_precision_on_new_samples(seed, tmp_path):
    make, (shape,), *_ = import_file(shared("field_cases.py"))["CASES"]["angles_beside_pixels"]
    torch.manual_seed(seed)
    _, ((expected, actual),) = built_and_run(make(), shape, tmp_path, seed=seed)
    assert min(sqnr(*pair) for pair in zip(expected.T, actual.T)) >= 20


def test_a_centred_input_refuses_values_that_it_would_cut(tmp_path):
    model = Net(lambda conv, x: conv((x - 3000) / 10), nn.Conv2d(1, 8, 3))
    built, (output,) = built_and_run(model, (1, 1, 16, 16), tmp_path, lambda x: 3000 + 10 * x)
    assert sqnr(*output) > 28
    with pytest.raises(OffloadError, match=r"far beyond the [23]\d{3}.* ± "):
        vitis_offload.load(built)(3200 + 10 * noise((1, 1, 16, 16)))
