#!/usr/bin/env python
"""A bundle's answers in float, beside those of Ultralytics' own `predict` for the ONNX file that it was built from."""

from __future__ import annotations

import argparse
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")

import numpy as np
from ultralytics import YOLO

from vitis_offload.bundle.contents import Bundle
from vitis_offload.device_choice import float_session
from vitis_offload.media.frames import as_frame
from vitis_offload.media.images import find_images


def their_fields(result: Any) -> dict[str, np.ndarray]:
    rows = result.boxes if result.obb is None else result.obb
    fields = {"scores": rows.conf, "classes": rows.cls}
    fields |= {"boxes": rows.xyxy} if result.obb is None else {"corners": rows.xyxyxyxy, "angles": rows.xywhr[:, 4]}
    if result.keypoints is not None:
        fields["keypoints"] = result.keypoints.data
    if result.masks is not None:
        fields["masks"] = result.masks.data.bool()
    return {name: values.numpy() for name, values in fields.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("onnx")
    parser.add_argument("bundle")
    parser.add_argument("photos", type=Path)
    parser.add_argument("--count", type=int, default=20)
    arguments = parser.parse_args()
    theirs, ours = YOLO(arguments.onnx), float_session(Bundle(arguments.bundle))
    assert ours is not None, "the bundle lacks its host folder"
    apart, overlaps, rows = defaultdict[str, float](float), [], 0
    for photo in find_images(arguments.photos)[: arguments.count]:
        frame = as_frame(photo)
        wanted, got = their_fields(theirs.predict(frame, retina_masks=True, verbose=False)[0]), ours.answer(frame)
        rows += len(got)
        if len(got) != len(wanted["scores"]):
            print(f"{photo.name}: {len(got)} rows against their {len(wanted['scores'])}")
            continue
        for name, values in wanted.items() if len(got) else ():
            if name == "masks":
                overlaps += ((values & got.masks).sum((1, 2)) / (values | got.masks).sum((1, 2))).tolist()
            else:
                apart[name] = max(apart[name], float(np.abs(values - getattr(got, name)).max()))
    print(f"{rows} rows. The largest differences: {', '.join(f'{name} {x:.2g}' for name, x in apart.items())}")
    if overlaps:
        print(f"The masks overlap by {np.mean(overlaps):.4f} on average, and by {min(overlaps):.4f} at least")


if __name__ == "__main__":
    main()
