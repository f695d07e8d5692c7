"""Nothing but the outputs' shapes and ranges, which `run` gives for every task."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vitis_offload.errors import OffloadError
from vitis_offload.media.drawing import captioned
from vitis_offload.tasks.raw.predict import Outputs


class Show:
    answer = "outputs"  # what a frame is turned into, in a word
    picture_key = picture_ending = ""  # if it has a picture: its key in the JSON, and how its file's name ends
    bare_name_is_folder = False  # whether `-o NAME` is for its pictures, and not for the outputs' arrays
    counted = ""  # a heading for what `counts` gives

    def __init__(self, task: Any) -> None:
        self.task = task

    def complete(self, result: Any) -> None:
        """Whatever else `run` is to work out for a result, before it is shown."""

    def facts(self, result: Any) -> Mapping[str, object]:
        """Keys for the JSON."""
        return {}

    def lines(self, result: Any) -> Sequence[str]:
        return []

    def picture(self, result: Any, frame: np.ndarray) -> np.ndarray:
        """In 8-bit BGR, as the frame is."""
        raise NotImplementedError

    def caption(self, result: Any) -> str:
        """A few words, for a label on a picture."""
        return getattr(result, "text", "")

    def counts(self, result: Any) -> Mapping[str, int]:
        """By class, the most first."""
        return {}

    def view(self, result: Any, frame: np.ndarray | None) -> np.ndarray:
        """For a person to watch, where `picture` is for a file. Every task has one."""
        if frame is None and not (self.picture_key and isinstance(result, np.ndarray)):
            raise OffloadError("This result has kept no frame. Pass one to draw on.")
        given: Any = frame
        return self.picture(result, given) if self.picture_key else captioned(given, self.caption(result))

    def comparison(self, given: np.ndarray, exact: Outputs, int8: Outputs) -> dict[str, np.ndarray]:
        """RGB pictures for a build's report, from one input."""
        return {}
