"""Outputs with no known meaning. The other tasks add to this."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from vitis_offload.errors import OffloadError
from vitis_offload.runtime.datasets import Dataset
from vitis_offload.runtime.manifest import Manifest, TensorSpec
from vitis_offload.runtime.reports import Evaluated


@dataclass
class Task:
    """An instance holds the scores of one evaluation. `output` is always the value of the tensor `spec`."""

    manifest: Manifest
    spec: TensorSpec
    totals: dict[str, Any] = field(default_factory=dict)  # a running score for "float", and one for "int8"
    name, needs = "raw", ""
    picture_name = ""  # if `picture` gives one: its key in the JSON, and the end of its file's name

    @staticmethod
    def fits(spec: TensorSpec) -> bool:
        return True

    def decisions(self, output: np.ndarray) -> np.ndarray:
        """What int8 and float should agree on; left as floats if there is no such thing."""
        return output

    def show(self, output: np.ndarray) -> tuple[Mapping[str, object], Sequence[str]]:
        """For `run`: JSON keys, and lines of text."""
        return {}, []

    def picture(self, output: np.ndarray, photo_size: tuple[int, ...]) -> np.ndarray:
        """In 8-bit RGB."""
        raise NotImplementedError

    def start(self, data: Dataset) -> None:
        if data.masks or data.labels:
            raise OffloadError(
                f"The data has {'masks' if data.masks else 'labels'}, which do not score this bundle: its task is "
                f"{self.name}, with an output of shape {self.spec.shape}. `offload build --task` sets another."
            )

    def add(self, data: Dataset, sample: str, outputs: Mapping[str, np.ndarray]) -> None:
        """`outputs` has "int8", and "float" where the float model is at hand."""

    def scores(self) -> Evaluated:
        return cast(Evaluated, {name: total.result() for name, total in self.totals.items()})
