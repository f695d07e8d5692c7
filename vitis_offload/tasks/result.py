"""What was found in one frame."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from vitis_offload.errors import OffloadError
from vitis_offload.media.frames import AnyFrame
from vitis_offload.tasks.framed import Framed

_OPTIONAL = ("masks", "keypoints", "corners", "angles", "ids")  # None where a model does not give them


class Deferred(Sequence):
    """A field of boolean maps, each made only when it is asked for. `fill` gets a row's number and a blank map."""

    def __init__(self, rows: np.ndarray, size: tuple[int, ...], fill: Callable[[int, np.ndarray], None]) -> None:
        self._rows, self._size, self._fill = rows, size, fill

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        rows = self._rows[index]
        return Deferred(rows, self._size, self._fill) if rows.ndim else self[[index]].made[0]

    @cached_property
    def made(self) -> np.ndarray:
        maps = np.zeros((len(self), *self._size), bool)  # the system supplies only the pages that are written
        for row, each in zip(self._rows, maps):
            self._fill(row, each)
        return maps


class Result(Framed):
    """Rows, best first, in named fields: `scores`, `classes` and `names`, and whatever else the task gives.

    Indexing it by a slice, a mask or an array of numbers gives a result with those rows.
    """

    def __init__(self, frame: AnyFrame | None = None, **fields: Any) -> None:
        vars(self).update(given=frame, fields=fields)

    def __getattr__(self, name: str) -> Any:
        fields = vars(self).get("fields", {})
        if name not in fields and name not in _OPTIONAL:
            raise AttributeError(f"This result has no {name}, only {', '.join(fields)}.")
        return value.made if isinstance(value := fields.get(name), Deferred) else value

    def __setattr__(self, name: str, value: Any) -> None:
        """A field that is set is drawn and indexed as the model's own are, as in `found.names = [...]`."""
        fields = vars(self).get("fields", {})
        if name not in fields and name not in _OPTIONAL:
            super().__setattr__(name, value)
        elif value is None and name in _OPTIONAL:
            fields.pop(name, None)
        else:
            rows = list(value) if isinstance(value, Iterator) else value
            if isinstance(rows, str) or not np.iterable(rows) or len(list(rows)) != len(self):
                raise OffloadError(f"`{name}` takes one value for each of the result's {len(self)} rows.")
            fields[name] = list(rows) if isinstance(fields.get(name), list) else np.asarray(rows)

    def __getitem__(self, index: Any) -> Result:
        rows = np.atleast_1d(np.arange(len(self))[index])
        chosen = {name: [x[at] for at in rows] if isinstance(x, list) else x[rows] for name, x in self.fields.items()}
        part = type(self)(self.given, **chosen)
        vars(part).update({name: value for name, value in vars(self).items() if name in Framed.__annotations__})
        return part

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "fields": {name: getattr(self, name) for name in self.fields}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"given" if name == "frame" else name: value for name, value in state.items()})

    def __len__(self) -> int:
        return len(self.scores)

    def __repr__(self) -> str:
        return f"Result({', '.join(f'{name}={value!r}' for name, value in self.fields.items())})"

    def draw(self, frame: np.ndarray | None = None) -> np.ndarray:
        """A BGR copy of the frame that they were found in, or of another of its size, with the rows drawn on it."""
        from vitis_offload.media.drawing import drawn  # most programs never draw

        if "boxes" not in self.fields:
            return super().draw(frame)
        if frame is None and self.frame is None:
            raise OffloadError("These boxes did not come from a frame. Pass one to draw on.")
        return drawn(self.frame if frame is None else frame, self.fields)
