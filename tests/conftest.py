"""Small bundles that many tests read. Tests that change one copy it first."""

import os
import shutil
import uuid
from unittest import mock

import pytest
import torch
from support import Net, build_on_noise, write_photos
from torch import nn
from torch.nn import functional

import vitis_offload
from vitis_offload.partitioning import cost


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def own_state(tmp_path_factory):
    """Each test's stand-in board is new to every bundle, and what the self-test sets for VART reaches no other test."""
    with mock.patch.dict(os.environ, OFFLOAD_STATE=str(tmp_path_factory.getbasetemp() / "state" / uuid.uuid4().hex)):
        yield


@pytest.fixture(scope="session", autouse=True)
def no_cache_of_builds():
    """A cached stage would hide what a test patches, and the user's cache is not the tests' to fill."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OFFLOAD_CACHE_MB", "0")
        yield


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), 12)[0].parent


@pytest.fixture(scope="session")
def segmenter(tmp_path_factory, photos):
    """One subgraph, then a resize on the CPU."""
    torch.manual_seed(1)
    body = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.Conv2d(8, 4, 3, 4, 2, 2, bias=False))
    model = Net(lambda body, x: {"out": functional.interpolate(body(x), x.shape[2:], mode="bilinear")}, body)
    return vitis_offload.build(
        model,
        (1, 3, 32, 48),
        calib=photos,
        preprocessing="imagenet",
        output=tmp_path_factory.mktemp("segmenter") / "out",
    )


@pytest.fixture(scope="session")
def classifier(tmp_path_factory, photos):
    torch.manual_seed(2)
    model = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.MaxPool2d(3), nn.Flatten(), nn.Linear(32, 6))
    return vitis_offload.build(
        model,
        (1, 3, 16, 16),
        calib=photos,
        preprocessing="imagenet",
        output=tmp_path_factory.mktemp("classifier") / "out",
    )


@pytest.fixture(scope="session")
def three_subgraphs(tmp_path_factory):
    """The middle one has two inputs and two outputs of one shape, so that mixing up their order shows."""

    def forward(a, b, c, d, e, x):
        y = a(x)
        p, q = b(y.cos()), c(y.sin())
        return d(p.cos()) + e(q.sin())

    torch.manual_seed(3)
    # Each convolution is large enough to be worth a trip to the DPU.
    model = Net(forward, nn.Conv2d(3, 48, 5, padding=1), *(nn.Conv2d(48, 48, 3, padding=1) for _ in range(4)))
    built = build_on_noise(model, [(1, 3, 18, 20)], tmp_path_factory.mktemp("three") / "out", effort="fast")
    assert [(len(s["inputs"]), len(s["outputs"])) for s in built.report["subgraphs"]] == [(1, 1), (2, 2), (2, 1)]
    return built


@pytest.fixture
def copy(tmp_path):
    return lambda bundle, name="copy": shutil.copytree(bundle, tmp_path / name)


@pytest.fixture
def free_trips(monkeypatch):
    """For models whose convolutions are too small to be worth a second subgraph."""
    monkeypatch.setattr(cost, "CALL_MS", 0)
    monkeypatch.setattr(cost, "conversion_milliseconds", lambda _: 0)
