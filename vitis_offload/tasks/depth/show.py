"""The map's range, and the map in colour."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from vitis_offload.tasks.depth.predict import DepthMap
from vitis_offload.tasks.raw import show
from vitis_offload.tasks.raw.predict import Outputs


def _range(result: DepthMap) -> dict[str, float]:
    known = result.known()
    values = (np.nanmin(result), np.median(known), np.nanmax(result)) if known.size else (0, 0, 0)
    return dict(zip(("min", "median", "max"), np.nan_to_num(values).tolist()))


class Show(show.Show):
    answer, picture_key, picture_ending = "depth", "picture", "_depth.png"

    def facts(self, result: DepthMap) -> Mapping[str, object]:
        return {"depth": {"shape": list(result.shape), **_range(result)}}

    def lines(self, result: DepthMap) -> Sequence[str]:
        return ["  depth from {min:.4g} to {max:.4g}, with a median of {median:.4g}".format(**_range(result))]

    def picture(self, result: DepthMap, frame: np.ndarray) -> np.ndarray:
        return result.draw()

    def comparison(self, given: np.ndarray, exact: Outputs, int8: Outputs) -> dict[str, np.ndarray]:
        return {name: self.task.decode(y).draw()[:, :, ::-1] for name, y in (("float", exact), ("int8", int8))}
