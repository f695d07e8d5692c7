#!/usr/bin/env python
"""Builds each of Ultralytics' families and tasks from its YAML design, with no flags for the head or the task.

The networks are untrained and the builds are for timing only: this shows what is recognised, and not accuracy.
"""

from __future__ import annotations

import argparse
import contextlib
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from ultralytics_zoo import yolo

import vitis_offload
from vitis_offload.bundle.contents import Bundle

TASKS = {"": "", "-seg": "masks", "-pose": "keypoints", "-obb": "angle", "-cls": ""}
DESIGNS = ["yolov10n", *(family + task for family in ("yolov8n", "yolo11n", "yolo12n", "yolo26n") for task in TASKS)]
END_TO_END = ":end2end"
EXPORTS = DESIGNS + [x + END_TO_END for x in DESIGNS if x.startswith(("yolov10", "yolo26")) and "-cls" not in x]


def row(name: str, size: int, folder: Path) -> tuple[str, bool]:
    design, options = name.removesuffix(END_TO_END), {"nms": False} if name.endswith(END_TO_END) else {}
    with contextlib.redirect_stdout(sys.stderr):
        export = yolo(design, folder).export(format="onnx", imgsz=size, verbose=False, **options)
    manifest = Bundle(vitis_offload.build(export, schedule="safe", output=folder / "out")).manifest
    found, task = manifest.detection, design.partition("-")[2]
    if found is None:
        return f"| {name} | {manifest.task} | | | {len(manifest.subgraphs)} | |", (task, manifest.task) == (
            "cls",
            "classify",
        )
    fast = bool(found.grids and manifest.input_table)
    right = fast and found.extra == TASKS[task and f"-{task}"] and (found.head == "end2end") == bool(options)
    return (
        f"| {name} | detect | {found.head} | {found.extra} | {len(manifest.subgraphs)} | {'yes' if fast else 'no'} |",
        right,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exports", nargs="*", default=EXPORTS)
    parser.add_argument("--size", type=int, default=128)
    arguments, wrong = parser.parse_args(), 0
    print("| export | task | head | extra | subgraphs | fast route |\n|---|---|---|---|--:|---|")
    for name in arguments.exports:
        with tempfile.TemporaryDirectory() as folder:
            try:
                line, right = row(name, arguments.size, Path(folder))
            except vitis_offload.OffloadError as error:
                line, right = f"| {name} | {error} |", False
        print(line + " WRONG" * (not right), flush=True)
        wrong += not right
    return bool(wrong)


if __name__ == "__main__":
    raise SystemExit(main())
