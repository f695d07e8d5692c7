"""The oracle for the vision core: each family's outputs to boxes, in plain NumPy, with nothing skipped."""

import numpy as np


def _rows(head, outputs, size):
    """Centre and size in the input's pixels, and every score."""
    if head == "ssd":
        first, second = (y[0] for y in outputs)
        scores, box = (first, second) if np.allclose(first.sum(1), 1, atol=1e-3) else (second, first)
        corners = box * np.float32(size[::-1] * 2)
        return np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]]), scores
    rows = outputs[0][0]
    if head == "yolov8":
        return rows.T[:, :4], rows.T[:, 4:]
    box, scores = rows[:, :4], rows[:, 5:] * rows[:, 4:5]
    if head == "yolox":
        cells = [(x, y, s) for s in (8, 16, 32) for y in range(-(-size[0] // s)) for x in range(-(-size[1] // s))]
        cells = np.float32(cells[: len(box)])
        box = np.hstack([box[:, :2] + cells[:, :2], np.exp(box[:, 2:])]) * cells[:, 2:]
    return box, scores


def _overlaps(box, others):
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    common = sides.clip(0).prod(1)
    return common / np.maximum((box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1) - common, 1e-9)


def detect(manifest, outputs, frame_size, conf=0.25, iou=0.45, most=300, every_class=False):
    """Boxes in the frame's pixels, scores and classes, best first."""
    head, size = manifest.detection.head, manifest.inputs[0].shape[2:]
    box, scores = _rows(head, outputs, size)
    scores = scores * (np.arange(scores.shape[1]) >= (head == "ssd"))
    best = np.arange(scores.shape[1]) == scores.argmax(1)[:, None]
    rows, classes = np.nonzero((scores > conf) & (best | every_class))
    order = np.argsort(-scores[rows, classes], kind="stable")
    rows, classes = rows[order], classes[order]
    corners, kept = np.hstack([box[rows, :2] - box[rows, 2:] / 2, box[rows, :2] + box[rows, 2:] / 2]), []
    for at in range(len(rows)):
        if (
            len(kept) < most
            and not ((_overlaps(corners[at], corners[kept]) > iou) & (classes[kept] == classes[at])).any()
        ):
            kept.append(at)
    (height, down), (width, across) = manifest.preprocessing.geometry(frame_size, size)
    corners = (corners[kept] + [across.start, down.start] * 2) * ([frame_size[1] / width, frame_size[0] / height] * 2)
    corners = corners.clip(0, frame_size[::-1] * 2)
    inside = (corners[:, 2:] > corners[:, :2]).all(1)
    return corners[inside], scores[rows, classes][kept][inside], classes[kept][inside]
