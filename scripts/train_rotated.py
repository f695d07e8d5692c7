#!/usr/bin/env python
"""Draw a data set of turned shapes, train a small YOLOv8 for rotated boxes on it, and export that. Needs ultralytics.

FOLDER gets data.yaml, images and labels (train, val and calib), and shapes_obb.onnx. It takes some minutes on one core.
"""

from __future__ import annotations

import argparse
import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import yaml

NAMES = ["bar", "oval", "diamond"]
SPLITS = {"train": 1024, "val": 128, "calib": 32}
FRAMES = [(192, 256), (256, 192), (256, 256)]  # not the model's size, so that a letterbox is exercised
SIDE, EPOCHS = 128, 30
DEPTH, WIDTH, MOST_CHANNELS = 0.33, 0.125, 1024


def draw_shape(frame: np.ndarray, kind: str, box: tuple, colour: list[int]) -> None:
    corners = cv2.boxPoints(box)
    if kind == "oval":
        cv2.ellipse(frame, box, colour, cv2.FILLED, cv2.LINE_AA)
    else:
        points = corners if kind == "bar" else (corners + np.roll(corners, 1, 0)) / 2
        cv2.fillConvexPoly(frame, np.rint(16 * points).astype(np.int32), colour, cv2.LINE_AA, shift=4)


def scene(random: np.random.Generator) -> tuple[np.ndarray, list[str]]:
    """A picture, and the lines of its label file. Shapes may come close, but do not overlap."""
    size = FRAMES[random.integers(len(FRAMES))][::-1]
    frame = cv2.resize(random.integers(0, 110, (5, 5, 3), np.uint8), size, interpolation=cv2.INTER_CUBIC)
    boxes, lines = [], []
    for _ in range(12):
        length, index = random.uniform(50, 120), random.integers(len(NAMES))
        box = (tuple(random.uniform(0, size)), (length, length * random.uniform(0.3, 0.6)), random.uniform(0, 180))
        fractions = cv2.boxPoints(box) / size
        if np.abs(fractions - 0.5).max() < 0.5 and not any(cv2.rotatedRectangleIntersection(box, x)[0] for x in boxes):
            draw_shape(frame, NAMES[index], box, random.permutation([255, *random.integers(60, 256, 2)]).tolist())
            boxes.append(box)
            lines.append(" ".join([str(index), *(f"{value:.5f}" for value in fractions.ravel())]))
    return frame, lines


def write_data(folder: Path) -> Path:
    random = np.random.default_rng(0)
    for split, count in SPLITS.items():
        for part in ("images", "labels"):
            (folder / part / split).mkdir(parents=True)
        for number in range(count):
            frame, lines = scene(random)
            cv2.imwrite(str(folder / "images" / split / f"{number:04}.jpg"), frame)
            (folder / "labels" / split / f"{number:04}.txt").write_text("\n".join(lines))
    (folder / "data.yaml").write_text(yaml.safe_dump({"train": "images/train", "val": "images/val", "names": NAMES}))
    return folder / "data.yaml"


def train(data: Path, folder: Path) -> None:
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")
    import ultralytics
    import ultralytics.data.utils

    ultralytics.data.utils.check_font = lambda _: None  # which would download one, for plots that are not made
    design = yaml.safe_load((Path(ultralytics.__file__).parent / "cfg/models/v8/yolov8-obb.yaml").read_text())
    (folder / "small-obb.yaml").write_text(yaml.safe_dump(design | {"scales": {"n": [DEPTH, WIDTH, MOST_CHANNELS]}}))
    model = ultralytics.YOLO(folder / "small-obb.yaml")
    quick = {"batch": 16, "nbs": 16, "optimizer": "AdamW", "lr0": 0.004, "warmup_epochs": 1, "cache": "ram"}
    plain = {"mosaic": 0, "hsv_h": 0, "hsv_s": 0, "hsv_v": 0, "scale": 0.1, "translate": 0, "flipud": 0.5}
    quiet = {"val": False, "plots": False, "amp": False, "workers": 0, "device": "cpu"}
    model.train(data=data, imgsz=SIDE, epochs=EPOCHS, project=folder, name="run", **quick, **plain, **quiet)
    shutil.move(model.export(format="onnx", imgsz=SIDE), folder / "shapes_obb.onnx")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new one")
    root = parser.parse_args().folder.resolve()
    train(write_data(root), root)
