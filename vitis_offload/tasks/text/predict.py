"""`text`, and its `score`: the mean of its characters'. Each character is a row, with `scores` and `names`."""

from __future__ import annotations

from typing import Any

import numpy as np

from vitis_offload.bundle.manifest import port_map
from vitis_offload.bundle.readings import Text
from vitis_offload.errors import OffloadError
from vitis_offload.media.frames import AnyFrame, as_frame
from vitis_offload.media.images import opencv
from vitis_offload.tasks.raw import predict
from vitis_offload.tasks.result import Result
from vitis_offload.vision.answers import best_path

_CAPTION_ROWS, _CAPTION_SIZE = 24, 0.6


class Line(Result):
    @property
    def text(self) -> str:
        return "".join(self.names)

    @property
    def score(self) -> float:
        return float(self.scores.mean()) if len(self) else 0.0

    def draw(self, frame: np.ndarray | None = None) -> np.ndarray:
        """A BGR copy of the frame, with the text in a strip below it. OpenCV's font has only ASCII."""
        if frame is None and self.frame is None:
            raise OffloadError("This text did not come from a frame. Pass one to draw on.")
        cv2, pixels = opencv(), as_frame(self.frame if frame is None else frame)
        caption, font = f"{self.text.encode('ascii', 'replace').decode()} ({self.score:.2f})", cv2.FONT_HERSHEY_SIMPLEX
        size = min(_CAPTION_SIZE, (pixels.shape[1] - 2) / cv2.getTextSize(caption, font, 1, 1)[0][0])
        strip = np.zeros((_CAPTION_ROWS, *pixels.shape[1:]), np.uint8)
        cv2.putText(strip, caption, (1, _CAPTION_ROWS - 7), font, max(size, 0.1), (255, 255, 255), 1, cv2.LINE_AA)
        return np.vstack([pixels, strip])


class Task(predict.Task):
    name, needs = "text", "scores for each step and class, as in (1, steps, classes)"

    @property
    def _text(self) -> Text:
        return self.manifest.text or Text()

    @property
    def reads_int8(self) -> bool:
        return self._text.port is not None

    def fits(self) -> bool:
        sizes, count = [size for size in self.spec.shape if size > 1], len(self.manifest.classes)
        return self.spec.dtype.startswith("float") and len(sizes) == 2 and count in sizes

    def steps(self, outputs: predict.Outputs) -> np.ndarray:
        """The model's own output, with a row for each step."""
        return outputs[0].squeeze().T if self._text.classes_first else outputs[0].squeeze()

    def decode(self, outputs: predict.Outputs, frame: AnyFrame | None = None, options: Any = None) -> Line:
        text = self._text
        if text.port is not None and outputs[0].dtype == np.int8:
            logits, port = outputs[text.port], self.manifest.subgraphs[-1].outputs[text.port]
            classes, scores = best_path(logits.reshape(-1, logits.shape[-1]), text, float(port_map(port)[0][0]))
        else:
            classes, scores = best_path(self.steps(outputs), text)
        return Line(frame, classes=classes, scores=scores, names=self.names(classes))
