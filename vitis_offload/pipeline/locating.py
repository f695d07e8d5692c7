"""What a build does for `--task points`: it finds out from real values how they are laid out."""

from __future__ import annotations

import numpy as np

from vitis_offload.bundle.manifest import Manifest
from vitis_offload.bundle.readings import Points
from vitis_offload.errors import OffloadError
from vitis_offload.pipeline.purpose import Purpose
from vitis_offload.tasks.points.predict import Task, are_heatmaps, point_sizes

_MOVENET = (1, 1, 17, 3)  # whose rows are y, x and a score
_DISTINCT, _NEARLY = 0.4, 0.9
_LARGEST_FRACTION, _OVERSHOOT = 2.0, 0.5
_UNITS = {"pixels": "in pixels", "fractions": "from 0 to 1", "signed": "from -1 to 1"}


def _point_size(rows: np.ndarray, sizes: list[int]) -> int:
    """A depth or a score is of another size than x and y, so the right way to cut a row leaves its columns unlike."""
    explained = {size: rows.reshape(-1, size).mean(0).var() / (rows.var() or 1) for size in sizes}
    best = max(explained.values())
    return min(size for size in sizes if best < _DISTINCT or explained[size] >= _NEARLY * best)


def laid_out(rows: np.ndarray, shape: tuple[int, ...], names: int) -> Points:
    sizes, each = point_sizes(shape), rows[0].size / (names or 1)
    size = int(each) if names and each in sizes else _point_size(rows, sizes)
    places, others = np.split(rows.reshape(-1, size), [2], 1)
    in_pixels, is_signed = np.median(np.abs(places)) > _LARGEST_FRACTION, np.quantile(places, 0.2) < 0
    scores = 2 + np.flatnonzero(((others >= 0) & (others <= 1)).all(0))
    unit = "pixels" if in_pixels else "signed" if is_signed else "fractions"
    return Points(size, unit, shape == _MOVENET, int(scores[0]) if len(scores) else 0)


class Locating(Purpose):
    @property
    def maps_ports(self) -> bool:  # type: ignore[override]
        """Places lie far from 0, so centring them halves int8's steps."""
        return self.options.compiler == "native"

    def class_names(self) -> list[str]:
        return self.named(0, exactly=False) if self.options.labels else []

    def settle(self, manifest: Manifest, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> None:
        super().settle(manifest, inputs, outputs)
        values, shape = np.stack([y[0] for y in outputs]), Task(manifest).spec.shape
        if are_heatmaps(shape):
            points = Points(logits=bool(values.min() < -_OVERSHOOT or values.max() > 1 + _OVERSHOOT))
        else:
            points = laid_out(values, shape, len(self.classes))
        manifest.points = points
        count = len(Task(manifest).decode(outputs[:1]))
        if len(self.classes) not in (0, count):
            raise OffloadError(f"{self.options.labels} has {len(self.classes)} names, and the model {count} points.")
        read = f"{points.size} values each, {'y and x' if points.y_first else 'x and y'} {_UNITS[points.unit]}"
        self.evidence += f"; {count} points: {read if points.size else 'the peaks of heatmaps'}"
