"""What was found in one frame."""

from __future__ import annotations

from typing import Any

import numpy as np

from vitis_offload.errors import OffloadError


class Result:
    """Rows, best first, in named fields: `scores`, `classes` and `names`, and whatever else the task gives."""

    def __init__(self, frame: np.ndarray | None = None, **fields: Any) -> None:
        self.frame, self.fields = frame, fields

    def __getattr__(self, name: str) -> Any:
        fields = vars(self).get("fields", {})
        if name not in fields:
            raise AttributeError(f"This result has no {name}, only {', '.join(fields)}.")
        return fields[name]

    def __len__(self) -> int:
        return len(self.scores)

    def __repr__(self) -> str:
        return f"Result({', '.join(f'{name}={value!r}' for name, value in self.fields.items())})"

    def draw(self, frame: np.ndarray | None = None) -> np.ndarray:
        """A BGR copy of the frame that they were found in, or of another of its size, with the rows drawn on it."""
        from vitis_offload.media.drawing import drawn  # most programs never draw

        if "boxes" not in self.fields:
            raise OffloadError("This result has no boxes to draw.")
        if frame is None and self.frame is None:
            raise OffloadError("These boxes did not come from a frame. Pass one to draw on.")
        return drawn(self.frame if frame is None else frame, self.fields)
