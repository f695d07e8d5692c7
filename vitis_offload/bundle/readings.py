"""What a manifest says of how points or text lie in a model's first output."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from vitis_offload.bundle.checked import number, typed
from vitis_offload.dpu.program import Port

UNITS = ("pixels", "fractions", "signed")  # of the input, in the core's order; the last runs from -1 to 1


@dataclass(frozen=True)
class Points:
    size: int = 0  # how many values a point has in a row of landmarks; 0 for heatmaps
    unit: str = UNITS[0]
    y_first: bool = False
    score: int = 0  # which of a point's values it is; 0 if there is none
    logits: bool = False  # of heatmaps


@dataclass(frozen=True)
class Text:
    """The characters are the manifest's `classes`."""

    blank: int = 0
    classes_first: bool = False  # the steps are the output's last axis
    probabilities: bool = True  # or else logits
    port: int | None = None  # the last subgraph's output that holds each step's logits, where the build verified that


def read_points(data: Any) -> Points:
    size, unit = number(data["size"], 0, 16), UNITS[UNITS.index(data["unit"])]
    score = number(data["score"], 0, max(0, size - 1))
    return Points(size and number(size, 2), unit, typed(data["y_first"], bool), score, typed(data["logits"], bool))


def read_text(data: Any, ports: Sequence[Port], classes: int) -> Text:
    port = None if data["port"] is None else number(data["port"], 0, len(ports) - 1)
    if port is not None and ports[port].shape[-1] != classes:
        raise ValueError("its port of logits has not a channel for each character")
    blank = number(data["blank"], 0, classes - 1)
    return Text(blank, typed(data["classes_first"], bool), typed(data["probabilities"], bool), port)
