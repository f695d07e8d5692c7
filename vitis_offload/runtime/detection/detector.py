"""A frame to boxes, in three stages, each by the quickest route that the bundle's build verified."""

from __future__ import annotations

import platform
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from vitis_offload.bundle.manifest import Manifest
from vitis_offload.media.images import opencv
from vitis_offload.media.preprocess import PADDING, Preprocessing, image_size
from vitis_offload.runtime import vm
from vitis_offload.runtime.detection.detections import Detections
from vitis_offload.runtime.detection.grids import GridDecoder
from vitis_offload.runtime.detection.head import Candidates, Head
from vitis_offload.runtime.detection.heads import HEADS
from vitis_offload.runtime.detection.suppression import Selection, select

if TYPE_CHECKING:
    from vitis_offload.runtime.session import Session

Network = Callable[[np.ndarray], list[np.ndarray]]


def heads_library(machine: str) -> str:
    """`main`, cut after its last subgraph: for a detector that has grids, and needs the CPU before it gets to them."""
    return f"cpu/heads-{machine}.so"


def head_of(manifest: Manifest) -> Head:
    assert manifest.detection is not None
    return HEADS[manifest.detection.head](image_size(manifest.inputs[0].shape))


def detections(
    manifest: Manifest, head: Head, candidates: Candidates, selection: Selection, size: tuple[int, ...] | None
) -> Detections:
    """In the pixels of a frame of `size` rows and columns; without one, in those of the model's input."""
    boxes, scores, classes = select(candidates, selection, head.background)
    if size:
        (height, rows), (width, columns) = manifest.preprocessing.geometry(size, head.size)
        boxes = (boxes + [columns.start, rows.start] * 2) * ([size[1] / width, size[0] / height] * 2)
    boxes = np.clip(boxes, 0, (size or head.size)[::-1] * 2).astype(np.float32)
    inside = (boxes[:, 2:] > boxes[:, :2]).all(1)
    names = [manifest.classes[index] if manifest.classes else str(index) for index in classes[inside].tolist()]
    return Detections(boxes[inside], scores[inside], classes[inside], names)


class _Table(threading.local):
    """From a frame to int8, with no float image. Each thread keeps its input, whose bars seldom need painting."""

    def __init__(self, table: list[list[int]], steps: Preprocessing, size: tuple[int, ...]) -> None:
        self.steps, self.size, self.padding = steps, size, [row[PADDING] for row in table]
        # OpenCV is much quicker with one table than with three.
        self.table = np.array(table[:1] if table[0] == table[1] == table[2] else table, np.int8).T[None].copy()
        self.input = np.empty((1, *size, 3), np.int8)
        self.window: tuple[slice, ...] = ()

    def applied(self, frame: np.ndarray) -> np.ndarray:
        cv2, (pixels, window) = opencv(), self.steps.placed(frame, self.size)
        if window != self.window:
            self.input[...], self.window = self.padding, window
        pixels = pixels if self.steps.bgr else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
        self.input[0][window] = cv2.LUT(pixels, self.table)
        return self.input


class Detector:
    """Safe to share between threads: each gets DPU runners of its own."""

    def __init__(self, session: Session) -> None:
        self.session, self.manifest = session, session.bundle.manifest
        assert self.manifest.detection is not None
        self.head, self._local = head_of(self.manifest), threading.local()
        table, grids = self.manifest.detection.input_table, self.manifest.detection.grids
        self._decoder = GridDecoder(self.head, grids, self.manifest.subgraphs[-1].outputs) if grids else self.head
        self._table = _Table(table, self.manifest.preprocessing, self.head.size) if table and grids else None
        self._library = session.library(heads_library(platform.machine())) if grids and not table else None

    def prepare(self, frame: np.ndarray) -> np.ndarray:
        """This, and what `infer` returns, may be overwritten by the same thread's next frame."""
        if self._table:
            return self._table.applied(frame)
        steps = self.manifest.preprocessing
        return steps.normalised(steps.resized(frame, self.head.size)[:, :, ::-1], self.manifest.inputs[0].shape)

    def _up_to_the_grids(self) -> Network:
        handlers, last = self.session.handlers(), self.manifest.subgraphs[-1]
        handler, outputs = handlers[last.name], [np.zeros(port.shape, np.int8) for port in last.outputs]

        def keeping(arrays: Sequence[np.ndarray]) -> None:
            handler([*arrays[: len(last.inputs)], *outputs])

        start = keeping if self._table else vm.Vm(self._library, {**handlers, last.name: keeping}).run

        def run(x: np.ndarray) -> list[np.ndarray]:
            start([x])
            return outputs

        return run

    def infer(self, prepared: np.ndarray) -> list[np.ndarray]:
        if self._decoder is self.head:
            return self.session.run_flat([prepared])
        if not hasattr(self._local, "network"):
            self._local.network = self._up_to_the_grids()
        return self._local.network(prepared)

    def decode(self, outputs: Sequence[np.ndarray], size: tuple[int, ...], selection: Selection) -> Detections:
        return detections(self.manifest, self.head, self._decoder.candidates(outputs, selection.conf), selection, size)

    def __call__(self, frame: np.ndarray, selection: Selection) -> Detections:
        found = self.decode(self.infer(self.prepare(frame)), frame.shape[:2], selection)
        found.frame = frame
        return found
