#!/usr/bin/env python
"""Builds and scores the trained models, prints the table of docs/accuracy.md, and compares each build with the record.

It exits with 1 if one has become worse or slower. With --record it rewrites the record instead.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DATA = Path(os.environ.get("OFFLOAD_TEST_DATA", Path(__file__).parents[2] / "shared"))
RECORD = Path(__file__).parents[1] / "tests" / "quantize" / "recorded_accuracy.json"
# Float sums differ between CPUs, and a last bit sends the rounding another way, much as other photos would. So these
# are what a model's match spreads by over the three sets of photos, in points.
_MATCH_SPREAD, _WIDER_SPREADS = 0.7, {"mobilenet_v3_small": 4.0, "vit_tiny": 2.0, "yolox_nano_416": 1.4}
_DECIBELS, _MORE_CYCLES = 1.5, 0.05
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


def calibration_sets(data: str) -> list[list[Path]]:
    """The data set's own photos, and two other choices. None of them is scored."""
    own = sorted((DATA / data / "calib").iterdir())
    if data != "coco":
        return [own, own[::2], own[1::2]]
    scored = {photo.name for photo in (DATA / "coco/images/val").iterdir()}
    others = [photo for photo in sorted((DATA / "coco/tiny/val2017").iterdir()) if photo.name not in scored]
    return [own, others[: len(own)], own[::2] + others[-len(own) // 2 :]]


def measured_build(arguments: list[str]) -> tuple[float, float]:
    """Its seconds, and its peak in gigabytes."""
    start, command = time.monotonic(), [*OFFLOAD, "build", *arguments, "--no-cache"]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=sys.stderr).pid, 0)
    if status:
        raise SystemExit(f"building {arguments[0]} failed")
    return time.monotonic() - start, usage.ru_maxrss / 2**20


def measured(name: str, photos: list[Path], flags: list[str], bundle: Path) -> dict[str, float]:
    data, model = MODELS[name]
    with tempfile.TemporaryDirectory() as folder:
        for photo in photos:
            shutil.copy(photo, folder)
        seconds, gigabytes = measured_build([*model, *flags, "--calib", folder, "-o", str(bundle)])
    scored = DATA / data / ("data.yaml" if data == "coco" else "val")
    result = json.loads(subprocess.check_output([*OFFLOAD, "eval", str(bundle), "--data", str(scored), "--json"]))
    report = json.loads((bundle / "report.json").read_text())
    metric = next(key for key in ("top1", "miou", "map") if key in result["int8"])
    figures = {
        "float": result["float"][metric],
        "loss": result["loss"][metric]["points"],
        "interval": result["loss"][metric]["high"] - result["loss"][metric]["points"],
        **{key: result["outputs"][0][key] for key in ("agreement", "match", "sqnr_db")},
        "cycles": sum(subgraph["yardstick_cycles"] for subgraph in report["subgraphs"]),
        "dpu_ms": report["estimate"]["dpu_ms"],
        "seconds": seconds,
        "gigabytes": gigabytes,
    }
    print(name, json.dumps(figures), file=sys.stderr, flush=True)
    return figures


def setbacks(name: str, found: dict[str, float], recorded: dict[str, float]) -> list[str]:
    worse = {
        "match": found["match"] < recorded["match"] - _WIDER_SPREADS.get(name, _MATCH_SPREAD),
        "sqnr_db": found["sqnr_db"] < recorded["sqnr_db"] - _DECIBELS,
        "cycles": found["cycles"] > recorded["cycles"] * (1 + _MORE_CYCLES),
    }
    return [f"{name}: {key} was {recorded[key]}, and is {found[key]:.2f}" for key in worse if worse[key]]


def row(name: str, builds: list[dict[str, float]]) -> str:
    """The mean of each figure, and the least and the most of those that vary by luck."""

    def spread(key: str, digits: int) -> str:
        values = [build[key] for build in builds]
        ends = f" ({min(values):.{digits}f} to {max(values):.{digits}f})" * (len(values) > 1)
        return f"{statistics.mean(values):.{digits}f}{ends}"

    mean = {key: statistics.mean(build[key] for build in builds) for key in builds[0]}
    cells = [f"{mean['float']:.2f}", spread("loss", 2), f"±{mean['interval']:.1f}", spread("match", 1)]
    cells += ["" if MODELS[name][0] == "coco" else f"{mean['agreement']:.1f}", f"{mean['dpu_ms']:.2f}"]
    return f"| {name} | {' | '.join(cells)} | {mean['seconds']:.0f} s, {mean['gigabytes']:.1f} GB |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags, such as --extra-time=0, go to the builds."
    )
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--sets", default="012", help="which sets of calibration photos to build with")
    parser.add_argument("--bundles", type=Path, default=Path("build/accuracy"))
    parser.add_argument("--record", action="store_true", help="put these builds on record")
    arguments, build_flags = parser.parse_known_args()
    if arguments.record and build_flags:
        parser.error("the record is of builds with no flags")
    record, problems = json.loads(RECORD.read_text()), []
    print("| model | float | loss | interval | match, % | agreement, % | DPU ms | build |\n|---|" + "--:|" * 7)
    for model_name in arguments.models:
        sets = calibration_sets(MODELS[model_name][0])
        found = [
            measured(model_name, sets[int(index)], build_flags, arguments.bundles / f"{model_name}-{index}")
            for index in arguments.sets
        ]
        print(row(model_name, found), flush=True)
        for index, figures in zip(arguments.sets, found):
            key = f"{model_name}-{index}"
            if arguments.record:
                record[key] = {name: round(figures[name], 2) for name in ("match", "sqnr_db", "loss", "cycles")}
                RECORD.write_text(json.dumps(dict(sorted(record.items())), indent=1) + "\n")
            elif key in record and not build_flags:
                problems += setbacks(model_name, figures, record[key])
    sys.exit("\n".join(problems) or 0)
