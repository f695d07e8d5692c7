"""What any task's answer knows of the frame that it is for."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from vitis_offload.errors import OffloadError
from vitis_offload.media.frames import AnyFrame, as_frame, encoded


class Framed:
    """A stream's results have an `index` and a `time` in seconds, and a region's has that `region`'s four corners."""

    given: AnyFrame | None = None  # the frame, in the form that it came in
    index: Any = None
    time: float | None = None
    path: str | None = None  # of a stream's photo
    spent: dict[str, float] | None = None  # the seconds of each step, for a stream's frame
    region: np.ndarray | None = None
    painter: Callable[[Any, Any], np.ndarray] | None = None

    @property
    def frame(self) -> np.ndarray | None:
        """In BGR."""
        if self.given is not None and not isinstance(self.given, np.ndarray):
            self.given = as_frame(self.given)
        return self.given

    @frame.setter
    def frame(self, frame: AnyFrame | None) -> None:
        self.given = frame

    def draw(self, frame: np.ndarray | None = None) -> np.ndarray:
        """A BGR picture of it: over its own frame, or over another of that size."""
        if self.painter is None:
            raise OffloadError("Only what a model gave can be drawn, and not a part or a copy of it.")
        return self.painter(self, self.frame if frame is None else as_frame(frame))

    def _repr_jpeg_(self) -> bytes | None:
        """For a notebook, which prints it where this gives None."""
        try:
            return encoded(self.draw(), Path("picture.jpg"))
        except OffloadError:
            return None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "painter"}


class FramedArray(Framed, np.ndarray):  # type: ignore[misc]
    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """What is computed from it is a plain array, or a number."""
        return np.asarray(array)[()]

    def __repr__(self) -> str:
        return repr(np.asarray(self))


class _Tuple(Framed, tuple): ...


class _List(Framed, list): ...


class _Dict(Framed, dict): ...


def framed(answer: Any) -> Framed:
    """It is still the array, or the outputs, that it was."""
    if isinstance(answer, Framed):
        return answer
    if isinstance(answer, (tuple, list, dict)):
        return (_Tuple if isinstance(answer, tuple) else _List if isinstance(answer, list) else _Dict)(answer)
    return np.asarray(answer).view(FramedArray)
