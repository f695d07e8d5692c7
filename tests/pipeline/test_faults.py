"""Whatever goes wrong in a build, there is never half a bundle, and an earlier one is never harmed."""

import errno
import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import PROJECT, build_on_noise, noise
from torch import nn

import vitis_offload
from vitis_offload.bundle.contents import Bundle
from vitis_offload.errors import OffloadError
from vitis_offload.pipeline.writing import folder as folders

SHAPE = (1, 3, 8, 8)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def start_build(output, points=64):
    words = ["build", f"{PROJECT}/models/pointnet.py:pointnet", "--input-shape", f"1x3x{points}", "-o", str(output)]
    return subprocess.Popen(
        [sys.executable, "-m", "vitis_offload", *words],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's background jobs ignore Ctrl-C
    )


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_build_that_is_stopped(classifier, copy, tmp_path, how):
    folder = copy(classifier)
    before = contents(folder)
    with start_build(folder, 1024) as build:
        assert any(line.startswith("Compiling the CPU part") for line in build.stderr)
        build.send_signal(how)
        said = build.stderr.read()
    assert build.returncode == (130 if how == signal.SIGINT else -how) and "Traceback" not in said
    assert contents(folder) == before
    if how == signal.SIGKILL:  # the next build clears up
        build_on_noise(nn.Conv2d(3, 4, 1), [SHAPE], folder)
    assert list(tmp_path.iterdir()) == [folder]


def test_two_builds_into_one_folder(tmp_path):
    builds = [start_build(tmp_path / "out", points) for points in (32, 64)]
    assert all("offload:" not in build.communicate()[1] and build.returncode == 0 for build in builds)
    bundle = Bundle(tmp_path / "out")
    assert {str(path) for path in contents(bundle.folder)} == {"manifest.json", *bundle.manifest.files}
    assert all(bundle.file(name) for name in bundle.manifest.files)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize("failing", ["vitis_ai_0.xmodel", "report.html", "manifest.json"])
def test_a_full_disk(classifier, copy, tmp_path, monkeypatch, failing):
    folder, really_open = copy(classifier), Path.open
    before = contents(folder)

    def open_on_a_full_disk(path, mode="r", *arguments, **options):
        if "w" in mode and path.name == failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        return really_open(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_on_a_full_disk)
    with pytest.raises(OffloadError, match="No space left on device"):
        build_on_noise(nn.Conv2d(3, 4, 1), [SHAPE], folder, effort="fast")
    assert contents(folder) == before and list(tmp_path.iterdir()) == [folder]


@pytest.mark.parametrize("name", ["thesis.txt", "manifest.json"])
def test_a_folder_that_is_not_a_bundle_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text('{"name": "my web app"}')
    with pytest.raises(OffloadError, match="is not a bundle"):
        build_on_noise(nn.Conv2d(3, 4, 1), [SHAPE], tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("can_exchange", [True, False])
def test_rebuilding_keeps_the_users_files_and_drops_stale_ones(
    three_subgraphs, copy, tmp_path, monkeypatch, can_exchange
):
    if not can_exchange:
        monkeypatch.setattr(folders, "_RENAME_EXCHANGE", 1 << 20)
    folder = copy(three_subgraphs)
    loaded = vitis_offload.load(folder)
    loaded(noise(loaded.inputs[0].shape))
    (folder / "mine.py").write_text("mine")
    build_on_noise(nn.Conv2d(3, 4, 1), [SHAPE], folder, effort="fast")
    assert (folder / "mine.py").read_text() == "mine" and not (folder / "vitis_ai_1.xmodel").exists()
    assert vitis_offload.load(folder)(noise(SHAPE)).shape == (1, 4, 8, 8)
    assert list(tmp_path.iterdir()) == [folder]


def test_nan_in_the_calibration_data(classifier, copy):
    folder, calib = copy(classifier), noise((4, 3, 8, 8))
    before, calib[3, 0, 0, 0] = contents(folder), np.nan
    with pytest.raises(OffloadError, match="NaN"):
        vitis_offload.build(nn.Conv2d(3, 4, 1), torch.zeros(SHAPE), calib=calib, output=folder)
    assert contents(folder) == before


def test_the_same_inputs_give_the_same_xmodel(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3))
    first, second = (build_on_noise(model, [SHAPE], tmp_path / name).path / "vitis_ai_0.xmodel" for name in "ab")
    assert first.read_bytes() == second.read_bytes()


@pytest.mark.parametrize("path", ["../secret", "/etc/passwd", "host/../../secret"])
def test_a_manifest_cannot_point_outside(classifier, copy, path):
    folder = copy(classifier)
    data = json.loads((folder / "manifest.json").read_text())
    data["subgraphs"][0]["file"] = path
    (folder / "manifest.json").write_text(json.dumps(data))
    with pytest.raises(OffloadError, match="not a plain path inside"):
        Bundle(folder)


def test_nor_can_a_link(classifier, copy, tmp_path):
    folder = copy(classifier)
    (folder / "golden.npz").rename(tmp_path / "outside")
    (folder / "golden.npz").symlink_to(tmp_path / "outside")
    with pytest.raises(OffloadError, match="points outside"):
        vitis_offload.load(folder)
