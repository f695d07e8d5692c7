"""A caller's mistake is an OffloadError, and costs no file."""

import resource
import signal

import numpy as np
import pytest
import torch
from support import offload
from torch import nn

import vitis_offload
from vitis_offload import OffloadError

SHAPE = (1, 3, 8, 8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"output": 3}, "`output` must be a path"),
        ({"output": "a\0b"}, "`output` must be a path"),
        ({"output": "x" * 300}, "too long"),
        ({"weights": {"0.weight": 1}}, "`weights` must be a path"),
        ({"target": None}, "`target` must be"),
        ({"target": 2.5}, "`target` must be"),
        ({"allow": None}, "`allow` must be a list of strings"),
        ({"keep_on_cpu": [nn.ReLU]}, "`keep_on_cpu` must be a list of strings"),
        ({"effort": np.zeros(2)}, "Unknown effort"),
        ({"head": 8}, "Unknown head"),
        ({"labels": ["cat", "dog"]}, "`labels` must be a path"),
        ({"calib": {"x": np.zeros(SHAPE)}}, "`calib` must be .* not a dict"),
        ({"calib": (x for x in [1])}, "`calib` must be .* not a generator"),
        ({"calib": [[[1], [2, 3]]]}, "`calib` must be"),
        ({"calib": torch.zeros(4, 3, 9, 9, dtype=torch.bfloat16)}, r"shape \(4, 3, 9, 9\)"),
        ({"preprocessing": 1}, "`preprocessing` must be a name or a dictionary"),
        ({"preprocessing": "bgr"}, "Unknown preprocessing 'bgr'"),
        ({"preprocessing": {"mean": "grey"}}, "Bad preprocessing"),
        ({"preprocessing": {"bgr": "false"}}, "Bad preprocessing"),
        ({"preprocessing": {"size": 3}}, "Bad preprocessing"),
        ({"preprocessing": {"letterbox": True, "crop": 0.9}}, "only one of them"),
        ({"model": None}, "A model is"),
        ({"example_inputs": "1x3x8x8"}, "An example input must be"),
        ({"example_inputs": [(1, 3.5, "8")]}, "shape"),
        ({"example_inputs": (1, 4, 8, 8)}, "fails on inputs of shape"),
    ],
)
def test_build(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OffloadError, match=message):
        vitis_offload.build(**{"model": nn.Conv2d(3, 4, 1), "example_inputs": SHAPE, **arguments})
    assert not list(tmp_path.iterdir())


def test_partition_load_and_calls(classifier):
    model = vitis_offload.load(classifier)
    for mistake in (
        lambda: vitis_offload.partition(nn.Conv2d(3, 4, 1), SHAPE, allow=5),
        lambda: vitis_offload.load(None),
        lambda: vitis_offload.load("x" * 300),
        lambda: vitis_offload.load(classifier, device=0),
        lambda: model([[1], [2, 3]]),
        lambda: model("photo.jpg"),
        lambda: model(None),
        lambda: model(np.zeros((1, 16, 16, 3))),
        lambda: model.preprocess(7),
        lambda: model.preprocess("a\0b"),
        lambda: model.preprocess(np.zeros((0, 4, 3), np.uint8)),
    ):
        with pytest.raises(OffloadError):
            mistake()
    assert model(torch.zeros(1, 3, 16, 16, requires_grad=True)).shape == (1, 6)


def small_disk():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))


def test_a_disk_that_fills_leaves_the_old_file(segmenter, tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((1, 3, 32, 48), np.float32))
    (tmp_path / "out.npz").write_text("old")
    words = ["run", segmenter.path, "x.npy", "-o", "out.npz", "--device", "simulator"]
    assert "Could not write out.npz" in offload(*words, cwd=tmp_path, preexec_fn=small_disk, status=2).stderr
    assert (tmp_path / "out.npz").read_text() == "old" and len(list(tmp_path.iterdir())) == 2
