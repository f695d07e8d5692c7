"""Models of transformers, against that package's own processing of the same photo."""

import http.server
import json
import re
import shutil
import sys
import threading

import cv2
import numpy as np
import pytest
import safetensors.torch
from hub_models import NAMES, built, saved, theirs, transformers
from support import command

import vitis_offload
from vitis_offload.device_choice import float_session
from vitis_offload.errors import OffloadError
from vitis_offload.frontend.loading import Declared, load_model
from vitis_offload.frontend.sources.image_processors import described

FRAME = cv2.resize(np.random.default_rng(5).integers(0, 256, (3, 4, 3), np.uint8), (101, 70))
slow = pytest.mark.slow


def answers(kind, task, frame=FRAME, **options):
    """Ours in float, ours in int8, and their outputs."""
    bundle, (_, model, processor) = built(kind), saved(kind)
    assert bundle.report["task"] == task and bundle.report["dpu_share"] > 0.9
    session = vitis_offload.load(bundle)
    exact = float_session(session.bundle).predict(frame, **options)
    return exact, session.predict(frame, **options), theirs(model, processor, frame)


@pytest.mark.parametrize("kind", ["resnet", pytest.param("vit", marks=slow)])
def test_a_classifier(kind):
    exact, int8, outputs = answers(kind, "classify")
    np.testing.assert_allclose(exact.scores, outputs.logits[0, exact.classes], atol=0.02)
    assert int8.names[0] == exact.names[0] == NAMES[outputs.logits.argmax()]


def test_a_backbone():
    exact, int8, outputs = answers("dinov2", "embed")
    np.testing.assert_allclose(exact.embedding, outputs.pooler_output[0], atol=0.02)
    assert np.corrcoef(exact.embedding, int8.embedding)[0, 1] > 0.98


@slow
def test_a_segmenter():
    exact, int8, outputs = answers("segformer", "segment", cv2.resize(FRAME, (56, 40)))
    (mask,) = saved("segformer")[2].post_process_semantic_segmentation(outputs, [(40, 56)])
    assert len(mask.unique()) > 1 and np.mean(exact == mask.numpy()) > 0.995 and np.mean(int8 == exact) > 0.9


@slow
def test_a_detector():
    exact, int8, outputs = answers("detr", "detect", conf=0.1)
    (found,) = saved("detr")[2].post_process_object_detection(outputs, 0.1, [FRAME.shape[:2]])
    order = found["scores"].argsort(descending=True)
    assert len(int8) == len(exact) > 1 and exact.names == [NAMES[index] for index in found["labels"][order]]
    np.testing.assert_allclose(exact.scores, found["scores"][order], atol=0.005)
    np.testing.assert_allclose(exact.boxes, found["boxes"][order].numpy().clip(0, [101, 70] * 2), atol=0.2)


@slow
def test_a_depth_model():
    exact, int8, outputs = answers("depth", "depth", cv2.resize(FRAME, (32, 32)))
    np.testing.assert_allclose(exact, outputs.predicted_depth[0], rtol=1e-3, atol=1e-4)
    assert np.corrcoef(exact.ravel(), int8.ravel())[0, 1] > 0.98


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ConvNext", {"size": 224}),
        ("ConvNext", {"size": 384}),
        ("CLIP", {}),
        ("DeiT", {}),
        ("MobileViT", {"size": 288}),
        ("RTDetr", {}),
        ("Detr", {"size": {"shortest_edge": 240, "longest_edge": 400}}),
    ],
)
def test_each_processors_steps_are_found(name, settings):
    processor = getattr(transformers(), f"{name}ImageProcessor")(**settings)
    steps, _, warnings = described(processor, name)
    for size in ((333, 500), (500, 375)):
        photo = cv2.resize(np.random.default_rng(1).integers(0, 256, (40, 40, 3), np.uint8), size)
        wanted = processor(images=photo, return_tensors="pt")["pixel_values"].numpy()
        assert (
            not warnings and 255 * np.mean(steps.std) * np.abs(steps.apply(photo, wanted.shape) - wanted).mean() < 0.5
        )


def test_another_shape_and_no_processor(tmp_path):
    folder = shutil.copytree(saved("vit")[0], tmp_path / "copy")
    (folder / "preprocessor_config.json").unlink()
    model = load_model(folder, (1, 3, 48, 64))
    assert model.preprocessing is None and model.classes == NAMES and model.example_outputs[0].shape == (1, 3)


def test_missing_weights_are_not_made_up(tmp_path):
    file = shutil.copytree(saved("vit")[0], tmp_path / "copy") / "model.safetensors"
    kept = {name: x for name, x in safetensors.torch.load(file.read_bytes()).items() if "classifier" not in name}
    safetensors.torch.save_file(kept, file, {"format": "pt"})
    with pytest.raises(OffloadError, match=r"lack 2 of its weights, such as .*classifier"):
        load_model(file.parent)
    config = json.loads((file.parent / "config.json").read_text())
    (file.parent / "config.json").write_text(json.dumps(config | {"architectures": ["ViTModel"]}))
    model = load_model(file.parent)  # which has no weights for its pooler, so it gives its class token
    token = saved("vit")[1].vit(transformers().BatchFeature({"x": model.examples[0]}, "pt").x).last_hidden_state[:, 0]
    np.testing.assert_allclose(model.example_outputs[0], token.detach(), atol=1e-4)


def test_a_folders_own_code_runs_only_if_it_is_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder, mark = shutil.copytree(saved("resnet")[0], tmp_path / "copy"), tmp_path / "ran"
    (folder / "own.py").write_text(
        f"import pathlib\nimport transformers as t\npathlib.Path({str(mark)!r}).touch()\n"
        "class Config(t.ResNetConfig):\n    model_type = 'own'\n"
        "class OwnForImageClassification(t.ResNetForImageClassification):\n    config_class = Config\n"
    )
    classes = {"AutoConfig": "own.Config", "AutoModelForImageClassification": "own.OwnForImageClassification"}
    own = {"model_type": "own", "architectures": ["OwnForImageClassification"], "auto_map": classes}
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | own))
    with pytest.raises(OffloadError, match="--trust-code"):
        load_model(folder)
    assert not mark.exists()
    assert load_model(folder, declared=Declared(trust_code=True)).task == "classify" and mark.exists()


def test_what_is_no_model_of_photos(tmp_path):
    with pytest.raises(OffloadError, match=r"no config\.json"):
        load_model(f"hf:{tmp_path}")
    for architecture in ("BertModel", "BertForMaskedLM"):
        transformers().BertConfig(architectures=[architecture]).save_pretrained(tmp_path)
        with pytest.raises(OffloadError, match=f"is a {architecture}, and hf: takes"):
            load_model(tmp_path)
    for name, meant in (("facebook/dinov2-small", "hf:facebook/dinov2-small"), ("timm/resnet18", "timm:resnet18")):
        with pytest.raises(OffloadError, match=f"Did you mean {meant}"):
            load_model(name)


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(401)
        self.send_header("X-Error-Code", "GatedRepo" if "gated" in self.path else "RepoNotFound")
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_HEAD


ASKING = """
from huggingface_hub import constants
from vitis_offload.cli import main

for name in ("gated", "absent", "far"):
    constants.HF_HUB_OFFLINE = name == "far"
    assert main(["inspect", f"hf:someone/{name}"]) == 2
"""


@slow
def test_a_hub_that_does_not_give_the_model(tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        try:
            said = command([sys.executable, "-c", ASKING], env=env | {"no_proxy": "127.0.0.1"}).stderr
        finally:
            server.shutdown()
    assert re.search("(?s)gated is gated.*absent, and the hub has no such model.*far .*cannot be reached", said)
