"""Preprocessing as users state it: in flags, in a call, or in a model's file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from vitis_offload.errors import OffloadError
from vitis_offload.media.preprocess import PRESETS, Preprocessing

_LETTERBOX_SPELLINGS = {True: "centre", "center": "centre", False: None, "off": None}


def as_steps(stated: object) -> dict[str, Any]:
    """From a usual range's name, or a dictionary."""
    if stated is not None and not isinstance(stated, (str, Mapping)):
        raise OffloadError(f"Preprocessing is stated by a name or a dictionary, not by {stated!r:.80}.")
    return {"preprocess": stated} if isinstance(stated, str) else dict(stated or {})


def says_range(steps: Mapping[str, Any]) -> bool:
    return "preprocess" in steps or {"mean", "std"} <= steps.keys()


def changed(own: Preprocessing, stated: Mapping[str, Any]) -> Preprocessing:
    """A crop takes the place of a letterbox, and the other way."""
    steps = dict(stated)
    try:
        if "preprocess" in steps:
            if (name := steps.pop("preprocess")) not in PRESETS:
                raise OffloadError(f"Unknown preprocessing {name!r}. Use one of: {', '.join(PRESETS)}.")
            if steps.keys() & {"mean", "std"}:
                raise OffloadError(f"--preprocess {name} sets the mean and the std, so give it or them.")
            steps["mean"], steps["std"] = PRESETS[name]
        for name in {"mean", "std"} & steps.keys():
            steps[name] = tuple(np.asarray(steps[name], float).ravel().tolist())
        if "bgr" in steps:
            steps["bgr"] = bool(float(steps["bgr"] or 0))  # by way of a number, so that "false" cannot pass for true
        if steps.get("crop") is not None:
            steps["crop"] = float(steps["crop"])
        if "letterbox" in steps:
            steps["letterbox"] = _LETTERBOX_SPELLINGS.get(steps["letterbox"], steps["letterbox"])
        if steps.get("letterbox") or steps.get("crop") is not None:
            steps = {"letterbox": None, "crop": None, **steps}
        return replace(own, **steps)
    except (TypeError, ValueError) as error:
        raise OffloadError(f"Bad preprocessing: {error}.") from None
