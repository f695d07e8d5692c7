"""Checkpoints with whatever training scripts keep beside the weights, and keys that may or may not be missing."""

import collections
import dataclasses
import datetime
import enum
import os
import random
import types
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from torch import nn

from vitis_offload.errors import OffloadError
from vitis_offload.frontend.loading import Declared, load_model
from vitis_offload.frontend.sources import zoo
from vitis_offload.frontend.sources.ssd import SsdNetwork
from vitis_offload.frontend.sources.weights import load_checkpoint

SHAPE = (1, 3, 6, 6)
made = []


@dataclasses.dataclass
class Settings:
    folder: Path

    def __setstate__(self, state):
        made.append(state)


class Stage(enum.Enum):
    FIT = 1


class Attributes(dict):
    pass


BESIDE = [
    *(Path("runs/1"), np.eye(3), np.float16(1), np.array(["cat"]), np.array([{}]), datetime.datetime(2024, 1, 2)),
    *(Settings(Path()), Stage.FIT, Attributes(lr=1), types.SimpleNamespace(a=1), {Path("a"): {1, 2}}, range(3), b"x"),
    *(collections.defaultdict(list, a=[1]), collections.deque([1]), collections.Counter("aa"), os.getcwd),
    *(torch.device("cpu"), torch.float16, torch.Size([1]), nn.ReLU, nn.MSELoss(), torch.__version__),
    *(np.random.default_rng(0), np.random.get_state(), random.getstate(), torch.get_rng_state()),
]


@pytest.mark.parametrize(
    "options", [{}, {"pickle_protocol": 5}, {"_use_new_zipfile_serialization": False}], ids=["usual", "newest", "old"]
)
def test_settings_beside_the_weights_are_passed_over(options, tmp_path):
    trained, fresh = nn.Conv2d(3, 4, 1), nn.Conv2d(3, 4, 1)
    content = Attributes(
        model={"depth": 1},
        net=dict(trained.named_parameters()),
        **dict(zip("abcdefghijklmnopqrstuvwxyzABCDEF", BESIDE)),
    )
    torch.save(content, tmp_path / "last.ckpt", **options)
    load_checkpoint(fresh, tmp_path / "last.ckpt")
    assert torch.equal(fresh.weight, trained.weight) and not made


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda net, path: torch.save(net, path), "could run code"),
        (lambda net, path: torch.save({"epoch": 1, "model": net}, path), "could run code"),
        (lambda net, path: torch.jit.trace(net, torch.zeros(SHAPE)).save(path), "could run code"),
        (lambda net, path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer"),
        (lambda net, path: torch.save({"G": net.state_dict(), "D": net.state_dict()}, path), "several sets"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_files_that_are_not_one_set_of_weights(save, message, tmp_path):
    save(nn.Conv2d(3, 4, 1), tmp_path / "net.pt")
    with pytest.raises(OffloadError, match=message):
        load_checkpoint(nn.Conv2d(3, 4, 1), tmp_path / "net.pt")


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.auxiliary, self.only_in_training = nn.Conv2d(3, 4, 1), nn.Conv2d(3, 4, 1)

    def forward(self, x):
        extra = self.only_in_training(x)
        return (self.auxiliary(x), extra) if self.training else self.auxiliary(x)


def test_only_what_the_model_does_not_use_may_be_missing(tmp_path):
    trained, path = TwoHeads().eval(), tmp_path / "weights.pt"
    torch.save({key: value for key, value in trained.state_dict().items() if "training" not in key}, path)
    model = load_model(TwoHeads(), SHAPE, path)
    np.testing.assert_array_equal(model.example_outputs[0], trained(torch.tensor(model.examples[0])).detach())
    torch.save({key: value for key, value in trained.state_dict().items() if "aux" not in key}, path)
    with pytest.raises(OffloadError, match=r"it lacks auxiliary\.weight"):
        load_model(TwoHeads(), SHAPE, path)


@pytest.mark.parametrize("transformed", [True, False])
def test_googlenet_needs_its_input_transform_declared(tmp_path, transformed):
    trained = torchvision.models.googlenet(transform_input=transformed, init_weights=False, aux_logits=False).eval()
    torch.save(trained.state_dict(), path := tmp_path / "weights.pt")
    with pytest.raises(OffloadError, match=r"--transform-input if .* --no-transform-input if"):
        load_model("googlenet", (1, 3, 32, 32), path, need_real_weights=True)
    model = load_model("googlenet", (1, 3, 32, 32), path, True, declared=Declared(transform_input=transformed))
    np.testing.assert_array_equal(model.example_outputs[0], trained(torch.tensor(model.examples[0])).detach())


@pytest.mark.parametrize("name", ["squeezenet1_1", "lraspp_mobilenet_v3_large", "timm:mobilenetv3_small_050"])
def test_a_checkpoint_that_was_fine_tuned_to_other_classes(tmp_path, name):
    trained = zoo.find(name).create(False, num_classes=5).eval()
    torch.save({f"module.{key}": value for key, value in trained.state_dict().items()}, tmp_path / "weights.pt")
    model = load_model(name, (1, 3, 64, 64), tmp_path / "weights.pt")
    wanted = trained(torch.tensor(model.examples[0]))
    np.testing.assert_array_equal(model.example_outputs[0], (wanted["out"] if "lraspp" in name else wanted).detach())
    assert model.example_outputs[0].shape[1] == 5 and not model.classes


@pytest.mark.parametrize("backbone", [None, "DEFAULT"])
def test_an_ssd_that_was_fine_tuned(tmp_path, monkeypatch, backbone):
    monkeypatch.setattr(torchvision.models.MobileNet_V3_Large_Weights, "get_state_dict", lambda *_, **__: plain)
    plain = torchvision.models.mobilenet_v3_large().state_dict()
    trained = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=backbone, num_classes=4)
    torch.save(trained.state_dict(), tmp_path / "weights.pt")
    model = load_model("ssdlite320_mobilenet_v3_large", (1, 3, 64, 64), tmp_path / "weights.pt")
    wanted = SsdNetwork(trained, (64, 64))(torch.tensor(model.examples[0]))["scores"].detach()
    assert wanted.shape[2] == 4 and np.array_equal(model.example_outputs[1], wanted)


@pytest.mark.parametrize("uses", [1, 2])
def test_the_example_outputs_of_stand_ins_are_those_of_the_fitted_model(uses):
    model = load_model(nn.Sequential(*[nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3)] * uses), [(1, 3, 5, 5)], "random")
    np.testing.assert_array_equal(model.example_outputs, model.run(*model.examples))
