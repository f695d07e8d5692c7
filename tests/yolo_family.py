"""Ultralytics' own heads on a tiny backbone, exported by their exporter and built with no flags."""

import functools
import os
import tempfile
from pathlib import Path

import torch
import yaml
from support import write_photos

import vitis_offload

SIZE, NAMES = (64, 96), ["cat", "dog", "fox"]
_folder = tempfile.TemporaryDirectory()
_YOLO26, _END_TO_END = {"end2end": True, "reg_max": 1}, {"nms": False}
# kind: (task, head, its arguments, more of the design, the export's options)
KINDS = {
    "masks": ("segment", "Segment", [8, 16], {}, {}),
    "keypoints": ("pose", "Pose", [[5, 3]], {"kpt_shape": [5, 3]}, {}),
    "rotated": ("obb", "OBB", [1], {}, {}),
    "end2end": ("detect", "Detect", [], _YOLO26, _END_TO_END),
    "end2end-masks": ("segment", "Segment26", [8, 16], _YOLO26, _END_TO_END),
    "end2end-points": ("pose", "Pose26", [[4, 2]], {**_YOLO26, "kpt_shape": [4, 2]}, _END_TO_END),
    "end2end-rotated": ("obb", "OBB26", [1], _YOLO26, _END_TO_END),
    "suppressing": ("segment", "Segment", [8, 16], {}, {"nms": True, "conf": 0.3, "iou": 0.5, "max_det": 20}),
}


def ultralytics():
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
    import ultralytics

    return ultralytics


@functools.cache
def exported(kind):
    task, head, arguments, more, options = KINDS[kind]
    folder, backbone = Path(_folder.name, kind), [[-1, 1, "Conv", [16, 3, 2]]] * 4
    design = {"nc": 3, "backbone": backbone, "head": [[[2, 3], 1, head, ["nc", *arguments]]], **more}
    folder.mkdir()
    (folder / "tiny.yaml").write_text(yaml.safe_dump(design))
    torch.manual_seed(0)
    model = ultralytics().YOLO(folder / "tiny.yaml", task)
    network = model.model
    for layer in network.modules():  # so that a signal gets through, and some scores pass
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
        if isinstance(layer, torch.nn.Conv2d) and layer.bias is not None and layer.out_channels == len(NAMES):
            layer.bias.data[:] = -1.3
    with torch.no_grad():
        network.train()(torch.nn.functional.interpolate(torch.rand(16, 3, 3, 4), SIZE, mode="bilinear"))
    network.names, network.pt_path = dict(enumerate(NAMES)), str(folder / "tiny.pt")
    return Path(model.export(format="onnx", imgsz=SIZE, simplify=False, verbose=False, **options))


@functools.cache
def built(kind):
    """Once for all the tests of a process. Untrained, its answers are all near ties, which int8 does not keep."""
    model = exported(kind)
    photos = write_photos(model.parent / "photos", 4, (90, 120))[0].parent
    options = {"effort": "fast", "schedule": "safe", "accept_loss": True}
    return vitis_offload.build(model, calib=photos, output=model.parent / "out", **options)
