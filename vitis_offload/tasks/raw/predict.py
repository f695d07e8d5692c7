"""The outputs, as the model returned them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from vitis_offload.bundle.manifest import Manifest, nested
from vitis_offload.errors import OffloadError
from vitis_offload.media.frames import AnyFrame
from vitis_offload.media.preprocess import image_size, takes_images

Outputs = Sequence[np.ndarray]


class Task:
    name, needs = "raw", ""
    takes_options = False  # whether `decode` heeds any

    def __init__(self, manifest: Manifest) -> None:
        self.manifest, self.spec = manifest, manifest.outputs[0]
        if manifest.copies > 1 and self.spec.shape[:1] == (manifest.copies,):
            self.spec = replace(self.spec, shape=(1, *self.spec.shape[1:]))
        if manifest.channels_last and len(shape := self.spec.shape) == 4:  # tasks think of channels first
            self.spec = replace(self.spec, shape=(shape[0], shape[3], *shape[1:3]))

    @cached_property
    def size(self) -> tuple[int, ...]:
        """The input's rows and columns."""
        return image_size(self.manifest.inputs[0].shape)

    @property
    def takes_an_image(self) -> bool:
        return any(takes_images(x.shape) for x in self.manifest.inputs[:1])

    def placement(self, frame: AnyFrame | None) -> list[tuple[int, int, int]]:
        """How the frame lies in the input. With none, answers stay in the input's pixels."""
        if frame is None:
            return [(size, size, 0) for size in self.size]
        return self.manifest.preprocessing.placement(frame.shape, self.size)

    def fits(self) -> bool:
        return True

    @property
    def reads_int8(self) -> bool:
        """Whether `decode` also takes the last subgraph's outputs, so that the rest of the model need not run."""
        return False

    def options(self, **given: Any) -> Any:
        """For `decode`, from what a caller asks for. They are checked here, once for many frames."""

    def decode(self, outputs: Outputs, frame: AnyFrame | None = None, options: Any = None) -> Any:
        """What `predict` returns. There is no frame if the model was given tensors."""
        return nested(self.manifest.structure, outputs)

    def tracker(self) -> Any:
        """What `followed` remembers of one stream."""
        raise OffloadError(f"Tracks follow a detector's boxes, and this bundle's task is {self.name}.")

    def options_to_track(self, options: Any) -> Any:
        """To decode with, for `followed`."""

    def followed(self, found: Any, tracker: Any, options: Any) -> Any:
        """The rows of the stream's next frame that are in a track, with their `ids`."""

    def first(self, outputs: Outputs) -> np.ndarray:
        """The first output, of the shape that `spec` has."""
        y = outputs[0][:1] if self.spec.shape[:1] == (1,) else outputs[0]
        return y.transpose(0, 3, 1, 2) if self.manifest.channels_last and y.ndim == 4 else y

    def of_one_frame(self, outputs: list[np.ndarray]) -> list[np.ndarray]:
        """Without the rows of the copies that filled the model's batch."""
        copies = self.manifest.copies
        return outputs if copies == 1 else [y[:1] if y.shape[:1] == (copies,) else y for y in outputs]

    def without_padding(self, picture: np.ndarray, frame: AnyFrame | None) -> np.ndarray:
        """The part of a map of rows and columns that lies over the frame, and not over a letterbox's bars."""
        steps = self.manifest.preprocessing
        if frame is None or not steps.letterbox:
            return picture
        return steps.unpadded(picture, frame.shape[:2], self.manifest.inputs[0].shape)

    def names(self, classes: np.ndarray) -> list[str]:
        """A class's number, where the bundle has no name for it."""
        known = self.manifest.classes
        return [known[index] if index < len(known) else str(index) for index in classes.tolist()]
