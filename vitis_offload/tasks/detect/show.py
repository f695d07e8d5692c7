"""A list of the boxes, and a drawing of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from vitis_offload.tasks.raw import show
from vitis_offload.tasks.result import Result

_DECIMALS = {"boxes": 2, "scores": 5, "keypoints": 2, "corners": 2, "angles": 4}


def _run_lengths(mask: np.ndarray, box: np.ndarray) -> dict[str, list[int]]:
    """As COCO's JSON has a crowd's: down each column in turn, starting with a run of 0s."""
    first, stop = int(box[0]), int(box[2]) + 1
    changes = np.flatnonzero(np.diff(mask[:, first:stop].T.ravel(), prepend=False, append=False)) + first * len(mask)
    counts = np.diff(changes, prepend=0, append=mask.size).tolist()
    return {"size": list(mask.shape), "counts": counts if counts[-1] else counts[:-1]}


class Show(show.Show):
    answer, picture_key, picture_ending = "boxes", "picture", "_boxes.jpg"
    bare_name_is_folder, counted = True, "Found"

    def facts(self, result: Result) -> Mapping[str, object]:
        facts: dict[str, object] = {}
        for name, values in result.fields.items():
            if name == "masks":
                facts[name] = [_run_lengths(mask, box) for mask, box in zip(values, result.boxes)]
            elif name in _DECIMALS:
                facts[name] = values.astype(float).round(_DECIMALS[name]).tolist()
            else:
                facts[name] = np.asarray(values).tolist()
        return facts

    def lines(self, result: Result) -> Sequence[str]:
        lines = []
        for at, (name, score, box) in enumerate(zip(result.names, result.scores, result.boxes)):
            label = name if result.ids is None else f"#{result.ids[at]} {name}"
            line = f"  {label:<16}{score:5.2f}  " + " ".join(f"{side:5.0f}" for side in box)
            if result.angles is not None:
                line += f"  turned {np.degrees(result.angles[at]):.0f} degrees"
            if result.keypoints is not None:
                line += f"  {np.count_nonzero(result.keypoints[at, :, 2] > 0.5)} keypoints in view"
            lines.append(line)
        return lines or ["  nothing found"]

    def counts(self, result: Result) -> Mapping[str, int]:
        return dict(Counter(result.names).most_common())

    def picture(self, result: Result, frame: np.ndarray) -> np.ndarray:
        return result.draw(frame)
