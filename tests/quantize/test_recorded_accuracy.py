"""A depthwise classifier, a detector and a ViT are held to their recorded match, SQNR and cycles."""

import json

import pytest
from support import PROJECT, import_file, shared


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mobilenet_v3_small", "yolov8n_320", "vit_tiny"])
def test_no_worse_and_no_slower_than_on_record(name, tmp_path):
    script = import_file(PROJECT / "scripts" / "accuracy.py")
    data = script["MODELS"][name][0]
    shared(data, "calib")
    found = script["measured"](name, script["calibration_sets"](data)[0], [], tmp_path / "out")
    assert not script["setbacks"](name, found, json.loads(script["RECORD"].read_text())[f"{name}-0"])
