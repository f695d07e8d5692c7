"""Whole builds by way of the cache: what is reused, what is not, and that it never shows in the result."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import noise, offload, write_photos
from torch import nn

import vitis_offload
from vitis_offload.pipeline import stages
from vitis_offload.pipeline.calibrate import calibration
from vitis_offload.pipeline.writing import board_runtime

SHAPE = (1, 3, 8, 8)
BOTH = ["calibrate", "standalone_xmodel"]


@pytest.fixture
def entries(tmp_path, monkeypatch):
    (tmp_path / "cache").mkdir()
    for wheel in board_runtime.cache_folder().glob("[wv]*-*"):  # or every test would download them again
        (tmp_path / "cache" / wheel.name).symlink_to(wheel)
    monkeypatch.setenv("OFFLOAD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("OFFLOAD_CACHE_MB", "8")
    return lambda: sorted((tmp_path / "cache" / "builds").glob("*"))


@pytest.fixture
def model():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3))


@pytest.fixture
def build(model, entries, tmp_path, monkeypatch):
    """Returns the stages that were computed, and what came of the build."""
    computed = []

    def spy(module, name):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, **named: computed.append(name) or real(*a, **named))

    spy(calibration, "calibrate")
    spy(stages, "standalone_xmodel")
    write_photos(tmp_path / "photos", 4)

    def build(**options):
        computed.clear()
        options = {"preprocessing": "imagenet", **options}
        built = vitis_offload.build(model, SHAPE, calib=tmp_path / "photos", output=tmp_path / "out", **options)
        return list(computed), ((built.path / "vitis_ai_0.xmodel").read_bytes(), built.report)

    return build


def test_a_cached_build_is_the_same_as_a_fresh_one(build, entries):
    computed, fresh = build(target="kv260", cache=False)
    assert computed == BOTH and not entries()
    assert build(target="zcu104")[0] == BOTH
    assert build(target="kv260") == ([], fresh)
    for entry in entries():
        entry.write_bytes(entry.read_bytes()[:-100])
    assert build(target="kv260") == (BOTH, fresh)


@pytest.mark.slow
def test_whatever_a_stage_depends_on_is_in_its_key(build, model, tmp_path, monkeypatch):
    build()
    assert build(target="B512")[0] == ["standalone_xmodel"]
    assert "calibrate" in build(preprocessing="minus1to1")[0]
    (tmp_path / "photos" / "photo0.png").write_bytes(write_photos(tmp_path / "others", 1)[0].read_bytes())
    assert "calibrate" in build()[0]
    with torch.no_grad():
        model[2].weight[0, 0, 0, 0] += 0.1
    assert build()[0] == BOTH
    monkeypatch.setattr(stages, "_our_code", lambda: "the next version")
    assert build()[0] == BOTH


@pytest.mark.slow
def test_racing_commands_share_the_cache(model, entries, tmp_path):
    torch.export.save(torch.export.export(model, (torch.zeros(SHAPE),)), tmp_path / "model.pt2")
    np.save(tmp_path / "calib.npy", noise((8, *SHAPE[1:])))

    def build(name, *flags):
        words = [tmp_path / "model.pt2", "--calib", tmp_path / "calib.npy", "-o", tmp_path / name, *flags]
        said = offload("build", *words)
        return "from the cache" in said.stdout + said.stderr, (tmp_path / name / "vitis_ai_0.xmodel").read_bytes()

    with ThreadPoolExecutor() as pool:
        (_, first), (_, second) = pool.map(build, "ab")
    assert first == second and len(entries()) == 3  # the int8 graph, its program, and the serial one
    assert build("c") == (True, first) and build("d", "--no-cache") == (False, first)
