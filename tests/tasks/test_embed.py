"""The task embed: its row, its verdict and its score."""

import cv2
import numpy as np
import pytest
import torch
from support import noise, offload_json, write_photos
from torch import nn

import vitis_offload
from vitis_offload import tasks
from vitis_offload.bundle.manifest import Manifest, TensorSpec
from vitis_offload.errors import OffloadError
from vitis_offload.scoring.neighbours import NearestNeighbours

SHAPE = (1, 3, 16, 16)


def backbone():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.MaxPool2d(3), nn.Flatten(), nn.Linear(32, 64))


@pytest.fixture(scope="module")
def embedder(tmp_path_factory, photos):
    output = tmp_path_factory.mktemp("embedder") / "out"
    return vitis_offload.build(backbone(), SHAPE, calib=photos, preprocessing="imagenet", task="embed", output=output)


def test_predict_and_run_give_the_row(embedder, photos):
    session, photo = vitis_offload.load(embedder), photos / "photo0.png"
    row = session(session.preprocess(photo))[0]
    assert embedder.report["subgraphs"] and embedder.report["accuracy"][0]["match"] > 99
    np.testing.assert_array_equal(session.predict(photo).embedding, row)
    np.testing.assert_array_equal(offload_json("run", embedder.path, photo)["results"][0]["embedding"], row)


def test_eval_looks_up_each_photos_nearest_neighbour(embedder, tmp_path):
    """Two folders hold a photo and its darker twin. In the third, two photos have their twins elsewhere."""
    first, second = (cv2.imread(str(path)) for path in write_photos(tmp_path / "made", 2))
    files = {"a/0": first, "a/1": first * 0.98, "b/0": second, "b/1": second * 0.98, "c/0": first * 0.8}
    for name, pixels in {**files, "c/1": second * 0.8}.items():
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(f"{tmp_path}/data/{name}.png", pixels.astype(np.uint8))
    result = offload_json("eval", embedder.path, "--data", tmp_path / "data")
    assert result["int8"] == result["float"] == {"nearest_neighbour": pytest.approx(100 * 4 / 6)}


def test_neighbours_across_blocks_and_a_class_of_one():
    total, centres = NearestNeighbours(), noise((300, 64))
    for at in range(599):
        total.add(centres[at % 300] + noise(64, at + 1) / 100, at % 300)
    assert total.results()[0] == {"nearest_neighbour": 100}


def test_photos_must_stay_apart():
    score = tasks.score_for(tasks.task_of(Manifest("m", None, [], outputs=[TensorSpec("y", (1, 64))], task="embed")))
    exact = [[10 + noise((1, 64), seed)] for seed in range(8)]
    same, close = [exact[0]] * 8, [[y + noise((1, 64), 9 + at) / 5] for at, (y,) in enumerate(exact)]
    assert score.match(exact[1], same[1])[0, 0] > 0.98
    assert "do not stay apart" in score.loss(exact, same) and not score.loss(exact, close)


def test_a_build_whose_rows_collapse_fails(photos, tmp_path):
    model = nn.Sequential(backbone(), last := nn.Linear(64, 64))
    last.bias.data += 300
    with pytest.raises(OffloadError, match="do not stay apart"):
        options = {"preprocessing": "imagenet", "task": "embed", "compiler": "vai_c_xir"}
        vitis_offload.build(model, SHAPE, calib=photos, output=tmp_path / "out", **options)
