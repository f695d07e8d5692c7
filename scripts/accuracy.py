#!/usr/bin/env python
"""The table in docs/accuracy.md: `offload build` and then `offload eval`, with each build's time and peak memory."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from vitis_offload.choices import EFFORTS

DATA = Path(os.environ.get("OFFLOAD_TEST_DATA", Path(__file__).parents[2] / "shared"))
OFFLOAD = [sys.executable, "-m", "vitis_offload"]
_HALVES = ["--mean", "0.5,0.5,0.5", "--std", "0.5,0.5,0.5", "--crop", "0.875"]
_CLASSIFIERS = ("efficientnet_lite0", "mobilenet_v2_keras", "mobilenet_v3_small")
_HEADS = {"yolov5n_416": "yolov5", "yolov8n_320": "yolov8", "yolo11n_320": "yolov8", "yolox_nano_416": "yolox"}
# name: (the data set's folder, the model and its flags)
MODELS = {
    "resnet18": ("imagenet", ["timm:resnet18.a1_in1k"]),
    "resnet50": ("imagenet", ["timm:resnet50.a1_in1k"]),
    "convnext_tiny": ("imagenet", ["timm:convnext_tiny.fb_in1k"]),
    "vit_tiny": ("imagenet", ["timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k"]),
    "segmenter": (
        "segmenter",
        [
            f"{DATA}/segmenter/model.py:Segmenter",
            "--weights",
            f"{DATA}/segmenter/weights.pt",
            "--preprocess",
            "imagenet",
            "--input-shape",
            "1x3x240x320",
        ],
    ),
    **{name: ("imagenet", [f"{DATA}/trained/{name}.onnx", *_HALVES]) for name in _CLASSIFIERS},
    **{name: ("coco", [f"{DATA}/trained/{name}.onnx", "--head", head]) for name, head in _HEADS.items()},
}


def measured_build(arguments: list[str]) -> str:
    """Builds, and gives the time and the peak memory."""
    start = time.monotonic()
    _, status, usage = os.wait4(subprocess.Popen([*OFFLOAD, "build", *arguments], stdout=sys.stderr).pid, 0)
    if status:
        raise SystemExit(f"building {arguments[0]} failed")
    return f"{time.monotonic() - start:.0f} s, {usage.ru_maxrss / 2**20:.1f} GB"


def row(name: str, effort: str, folder: Path) -> str:
    (data, model), bundle = MODELS[name], folder / f"{name}-{effort}"
    flags = ["--calib", str(DATA / data / "calib"), "--effort", effort, "--no-cache", "-o", str(bundle)]
    cost, scored = measured_build([*model, *flags]), DATA / data / ("data.yaml" if data == "coco" else "val")
    result = json.loads(subprocess.check_output([*OFFLOAD, "eval", str(bundle), "--data", str(scored), "--json"]))
    metric = next(name for name in ("top1", "miou", "map") if name in result["int8"])
    agreement = "" if metric == "map" else f"{result['outputs'][0]['agreement']:.1f}%"
    return (
        f"| {name} | {effort} | {result['float'][metric]:.2f} | {result['int8'][metric]:.2f} | {agreement} | {cost} |"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--effort", choices=EFFORTS, default="full")
    parser.add_argument("--bundles", type=Path, default=Path("build/accuracy"))
    arguments = parser.parse_args()
    print("| model | effort | float | int8 | agreement | build |\n|---|---|--:|--:|--:|--:|")
    for model_name in arguments.models:
        print(row(model_name, arguments.effort, arguments.bundles), flush=True)
