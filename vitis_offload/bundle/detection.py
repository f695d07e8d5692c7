"""What a manifest says of a detector. docs/detection.md gives the meaning of each field."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Field:
    """Cell i's values are `count` channels from `channel` on, at pixel `pixel + i` of the last subgraph's `output`."""

    output: int
    pixel: int
    channel: int
    count: int


@dataclass(frozen=True)
class Grid:
    """One scale and one anchor. Cell i is row `first_row + i * row_step` of the model's output."""

    rows: int
    columns: int
    stride: tuple[float, ...]  # x, y
    anchor: tuple[float, ...]  # width, height
    first_row: int
    row_step: int
    box: Field
    objectness: Field | None
    scores: Field

    @property
    def cells(self) -> int:
        return self.rows * self.columns


@dataclass
class Detection:
    """The grids are there only if the build saw them give what the model's own CPU part gives."""

    head: str
    classes: int
    grids: list[Grid] = field(default_factory=list)
