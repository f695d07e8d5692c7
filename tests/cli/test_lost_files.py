"""No command replaces an input, a file of another kind, or somebody's file under a name that it chose itself."""

import json
import shutil
from pathlib import Path

import cv2
import interface
import numpy as np
import pytest
from detectors import built
from support import build_on_noise, write_photos
from torch import nn

from vitis_offload.cli import main
from vitis_offload.media import signing


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("vitis_offload.cli.process.tune", lambda: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    write_photos(Path("ds/images"), 1)
    Path("ds/labels").mkdir()
    texts = {"labels/photo0.txt": "0 .5 .5 .2 .2", "data.yaml": "val: images\nnc: 3", "coco.json": '{"images": []}'}
    for name, text in {**texts, "model.onnx": "mine", "Makefile": "mine"}.items():
        Path("ds", name).write_text(text)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "words",
    [
        "pack B -o ds/model.onnx",
        "pack B -o ds/Makefile",
        "run B ds/images -o ds/model.onnx",
        "run B ds/images -o B/golden.npz",
        "run B ds/images -o B/report.json",
        "run B ds/images -o ds/images/photo0.png",
        "run B/vitis_ai_0.xmodel -o ds/model.onnx",
        "eval B --data ds --save-results ds/data.yaml",
        "eval B --data ds --save-results ds/coco.json",
        "inspect B --html ds/model.onnx",
        "inspect B --trace B/manifest.json",
    ],
)
def test_an_input_or_another_kind_of_file_is_refused(words, capfd):
    shutil.copytree(built("yolov8").path, "B")
    before = files()
    assert main(words.split()) == 2 and files() == before
    assert words.split()[-1] in capfd.readouterr().err


def test_a_picture_replaces_only_our_own(segmenter):
    cv2.imwrite("photo0_mask.png", np.ones((40, 56), np.uint8))
    truth = Path("photo0_mask.png").read_bytes()
    for _ in range(2):
        (result,) = interface.printed("run", segmenter.path, "ds/images/photo0.png")["results"]
        assert result["mask"] == "photo0_mask2.png" and Path("photo0_mask.png").read_bytes() == truth


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_a_picture_that_was_edited_is_no_longer_ours(name):
    plain = cv2.imencode(Path(name).suffix, cv2.imread("ds/images/photo0.png"))[1]
    Path(name).write_bytes(data := signing.signed(plain.tobytes()))
    assert signing.is_ours(Path(name)) and np.array_equal(cv2.imread(name), cv2.imdecode(plain, cv2.IMREAD_COLOR))
    Path(name).write_bytes(data[:-20] + b"x" + data[-19:])
    assert not signing.is_ours(Path(name))


def test_an_archive_replaces_only_our_own(classifier):
    Path("out.tar").write_text("mine")
    assert [interface.printed("pack", classifier.path)["output"] for _ in range(2)] == ["out2.tar"] * 2
    assert Path("out.tar").read_text() == "mine"


def test_compile_leaves_another_compilers_files(classifier, capfd):
    words = ["compile", str(classifier.path / "vitis_ai_0.xmodel"), "-o", "made"]
    assert main(words) == main(words) == 0
    Path("made/meta.json").write_text(json.dumps({"lib": "libvart-dpu-runner.so"}))
    before = files()
    assert main(words) == 2 and files() == before and "not ours" in capfd.readouterr().err


def test_rebuilding_keeps_edits_to_the_c_example(classifier, copy):
    folder = copy(classifier)
    (folder / "c/example.c").write_text("mine")
    build_on_noise(nn.Conv2d(3, 4, 1), [(1, 3, 8, 8)], folder, effort="fast")
    assert [path.read_text() for path in folder.rglob("*.yours")] == ["mine"]
    assert "offload_open" in (folder / "c/example.c").read_text()
