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

DATA = Path(os.environ.get("OFFLOAD_TEST_DATA", Path(__file__).parents[2] / "shared"))
OFFLOAD = [sys.executable, "-m", "vitis_offload"]
# name: (the data set's folder, the model and its flags)
MODELS = {
    "resnet18": ("imagenet", ["timm:resnet18.a1_in1k"]),
    "resnet50": ("imagenet", ["timm:resnet50.a1_in1k"]),
    "segmenter": (
        "segmenter",
        [
            f"{DATA}/segmenter/model.py:Segmenter",
            "--weights",
            f"{DATA}/segmenter/weights.pt",
            "--input-shape",
            "1x3x240x320",
        ],
    ),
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
    cost = measured_build([*model, "--calib", str(DATA / data / "calib"), "--effort", effort, "-o", str(bundle)])
    result = json.loads(
        subprocess.check_output([*OFFLOAD, "eval", str(bundle), "--data", str(DATA / data / "val"), "--json"])
    )
    metric, (output,) = "top1" if "top1" in result["int8"] else "miou", result["outputs"]
    scores = (
        f"{result['float'][metric]:.2f} | {result['int8'][metric]:.2f} | {output['agreement']:.1f}% | "
        f"{output['sqnr_db']:.1f} dB"
    )
    return f"| {name} | {effort} | {scores} | {cost} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--effort", choices=("full", "fast"), default="full")
    parser.add_argument("--bundles", type=Path, default=Path("build/accuracy"))
    arguments = parser.parse_args()
    print("| model | effort | float | int8 | agreement | SQNR | build |\n|---|---|--:|--:|--:|--:|--:|")
    for model_name in arguments.models:
        print(row(model_name, arguments.effort, arguments.bundles), flush=True)
