"""Feature maps as views of DDR. Slices, concats, reshapes and dilation phases are all just addresses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

Shape = tuple[int, int, int]  # height, width, channels
# AMD's habit, which we keep.
CONSTANTS, WORKSPACE, INPUTS, OUTPUTS = range(4)


@dataclass(eq=False)
class Storage:
    """A run of bytes in a DDR region. Its address is given once the schedule is known."""

    size: int
    region: int = WORKSPACE
    data: bytes | None = None
    address: int = 0


@dataclass(frozen=True)
class View:
    """Pixel (y, x) starts at byte (rows[y] + x * step) * pitch of the storage, and `channels` are
    offsets from there.
    """

    storage: Storage
    rows: Sequence[int]
    width: int
    step: int
    pitch: int
    channels: range
    # If set, the view is this many pixels in no particular shape: each strip of columns takes the next run of them.
    flat: int = 0
    # Bytes at the start and end of each row that belong to its neighbours, and must load as zeros.
    margins: tuple[int, int] = (0, 0)

    @staticmethod
    def dense(storage: Storage, shape: Shape) -> View:
        height, width, channels = shape
        return View(storage, range(0, height * width, width), width, 1, channels, range(channels))

    @staticmethod
    def constant(data: bytes, shape: Shape) -> View:
        return View.dense(Storage(len(data), CONSTANTS, data), shape)

    @staticmethod
    def zeros(shape: Shape) -> View:
        height, width, channels = shape
        return View.constant(bytes(width * channels), (1, width, channels)).pick(rows=(0,) * height)

    @property
    def height(self) -> int:
        return len(self.rows)

    @property
    def shape(self) -> Shape:
        return self.height, self.width, len(self.channels)

    @property
    def in_raster_order(self) -> bool:
        """Whether its pixels follow each other without gaps."""
        first = self.rows[0]
        return self.step == 1 and self.rows == range(first, first + self.height * self.width, self.width)

    @property
    def is_dense(self) -> bool:
        return self.in_raster_order and len(self.channels) == self.pitch

    def pick(
        self, rows: Sequence[int] | None = None, columns: range | None = None, channels: range | None = None
    ) -> View:
        rows = range(self.height) if rows is None else rows
        columns = range(self.width) if columns is None else columns
        shift = columns.start * self.step
        starts: Sequence[int]
        if isinstance(rows, range) and isinstance(self.rows, range):
            first, step = self.rows[rows.start] + shift, self.rows.step * rows.step
            starts = range(first, first + step * len(rows), step)
        else:
            starts = tuple(self.rows[row] + shift for row in rows)
        kept = self.channels if channels is None else self.channels[channels.start : channels.stop]
        step = self.step * (columns.step if len(columns) > 1 else 1)
        return replace(self, rows=starts, width=len(columns), step=step, channels=kept)

    def reshaped(self, shape: Shape) -> View | None:
        """The same bytes in another shape, if they lie so that this is free."""
        height, width, channels = shape
        first, pitch, kept = self.rows[0], self.pitch, self.channels
        if channels != len(kept):
            if not self.is_dense or first * pitch % channels:
                return None
            first, pitch, kept = first * pitch // channels, channels, range(channels)
        elif not self.in_raster_order:
            return None
        return View(self.storage, range(first, first + height * width, width), width, 1, pitch, kept)

    def same_pixels(self, other: View) -> bool:
        mine = (self.storage, self.rows, self.width, self.step, self.pitch, self.margins)
        return mine == (other.storage, other.rows, other.width, other.step, other.pitch, other.margins)

    def may_overlap(self, other: View) -> bool:
        if self.storage is not other.storage:
            return False
        mine, theirs = self.channels, other.channels
        return self.pitch != other.pitch or (mine.start < theirs.stop and theirs.start < mine.stop)

    def address(self, row: int = 0, columns: range = range(1)) -> int:
        """Where a row of a strip starts in its region."""
        if self.flat:
            # The last rows step back and repeat a few pixels, so that all rows are equally long.
            pixel = self.rows[0] + min(self.height * columns.start + row * len(columns), self.flat - len(columns))
        else:
            pixel = self.rows[row] + columns.start * self.step
        return self.storage.address + pixel * self.pitch + self.channels.start


def fresh(shape: Shape, region: int = WORKSPACE) -> View:
    return View.dense(Storage(math.prod(shape), region), shape)
