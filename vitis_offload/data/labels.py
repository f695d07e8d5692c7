"""Labels files, as people and spreadsheets save them: a file name and a class on each line.

One column names the images, for the whole file. If two could, and they give different labels, the file is refused.
"""

from __future__ import annotations

import csv
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from vitis_offload.errors import OffloadError
from vitis_offload.files import decoded
from vitis_offload.media.images import SUFFIXES

LARGEST_BYTES = 64 << 20
_SEPARATORS, _SAMPLED_LINES = "\t,;| ", 200
_LABEL_HEADING = re.compile(r"(label|class|target|category)s?([ _-]?(id|index|idx|name))?", re.IGNORECASE)
_IMAGE_HEADING = re.compile(r"(file|image|img|photo|path)s?([ _-]?(id|name|path|file))?", re.IGNORECASE)
_NUMBER = re.compile(r"\+?(\d{1,9})([.,]0+)?", re.ASCII)
_WITH_EXPONENT = re.compile(r"\d(\.\d+)?[eE]\+\d\d", re.ASCII)  # as numpy.savetxt writes


def _key(name: str) -> str:
    """Windows writes backslashes and ignores case; macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", name.strip().replace("\\", "/")).casefold()


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":  # a name may hold spaces, so only the last one separates
        return [cell.strip("\"'") for cell in line.strip().rsplit(None, 1)]
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    except csv.Error:
        return []


class ImageNames:
    """The images that a cell may mean."""

    def __init__(self, images: Sequence[Path], folder: Path) -> None:
        self._by_path: dict[str, set[Path]] = {}
        self._by_name: dict[str, set[Path]] = {}
        for image in images:
            path = image.relative_to(folder)
            self._by_path.setdefault(_key(str(path)), set()).add(image)
            for name in (path.name, path.stem, str(path.with_suffix(""))):
                self._by_name.setdefault(_key(name), set()).add(image)

    def __getitem__(self, cell: str) -> set[Path]:
        parts = _key(cell).split("/")
        tails = ("/".join(parts[start:]) for start in range(len(parts)))  # it may start in another computer's folders
        return next(filter(None, (self._by_path.get(tail) or self._by_name.get(tail) for tail in tails)), set())


class _Table:
    def __init__(self, text: str, source: str, images: Sequence[Path], folder: Path) -> None:
        self.source, self.folder, self.names, self.lines = source, folder, ImageNames(images, folder), text.splitlines()
        sample = [line for line in self.lines if line.strip()][:_SAMPLED_LINES]
        separator = max(_SEPARATORS, key=lambda mark: sum(self._names_an_image(_cells(x, mark)) for x in sample))
        self.headings: list[str] = []
        self.rows: dict[int, list[str]] = {}  # by line number
        for number, line in enumerate(self.lines, 1):
            cells = _cells(line, separator)
            if self._names_an_image(cells):
                self.rows[number] = cells
            elif any(cells) and not line.lstrip().startswith("#"):
                self._other_line(number, cells)

    def _names_an_image(self, cells: list[str]) -> bool:
        return len(cells) > 1 and any(self.names[cell] for cell in cells)

    def _other_line(self, number: int, cells: list[str]) -> None:
        """Titles and headings may stand before the first row, and the same headings again later."""
        filled = [cell for cell in cells if cell]
        is_data = any(cell.lower().endswith(SUFFIXES) for cell in filled) or (
            len(filled) > 1 and all(map(_NUMBER.fullmatch, filled))
        )
        if is_data or (self.rows and cells != self.headings):
            problem = "has no class index" if self.names[filled[0]] else f"names no image in {self.folder}"
            raise self._error(number, f"{problem}: {self.lines[number - 1][:80]!r}")
        if len(filled) > 1 and any(_LABEL_HEADING.fullmatch(x) or _IMAGE_HEADING.fullmatch(x) for x in filled):
            self.headings = cells

    def _error(self, number: int, problem: str) -> OffloadError:
        return OffloadError(f"Line {number} of {self.source} {problem}.")

    def _headed(self, heading: re.Pattern[str]) -> list[int]:
        return [column for column, cell in enumerate(self.headings) if heading.fullmatch(cell)]

    def image_columns(self) -> list[int]:
        """The likeliest: a class number may also be an image's stem, but has no suffix and no such heading."""

        def evidence(column: int) -> tuple[int, bool, int]:
            cells = [row[column] for row in self.rows.values() if column < len(row) and self.names[row[column]]]
            headed = bool(cells) and column in self._headed(_IMAGE_HEADING)
            return sum(cell.lower().endswith(SUFFIXES) for cell in cells), headed, len(cells)

        width, taken = max(map(len, self.rows.values())), self._headed(_LABEL_HEADING)
        scores = {column: evidence(column) for column in range(width) if column not in taken}
        return [column for column, score in scores.items() if score == max(scores.values())] or [0]

    def _class(self, number: int, cells: list[str], classes: Sequence[str], count: int) -> int:
        filled = [cell.strip("'") for cell in cells if cell]
        filled = [f"{float(cell):.9g}" if _WITH_EXPONENT.fullmatch(cell) else cell for cell in filled]
        matches = [match for match in map(_NUMBER.fullmatch, filled) if match]
        found = {int(match[1]) for match in matches}
        if len(found) > 1:
            raise self._error(number, f"has several numbers; head the right column `label`: {', '.join(filled)[:80]!r}")
        found |= {1000 * int(m[1]) for m in matches if len(m[2] or "") == len(".000") and 1000 * int(m[1]) < count}
        named = {index for index, name in enumerate(classes) if name in filled}
        found = (found & named or found | named) if found and named else found or named
        if len(found) != 1:
            problem = f"could mean class {' or '.join(map(str, sorted(found)))}" if found else "has no class index"
            raise self._error(number, f"{problem}: {', '.join(filled)[:80]!r}")
        return found.pop()

    def labels(self, column: int, classes: Sequence[str], count: int) -> dict[Path, int]:
        labels: dict[Path, int] = {}
        headed = self._headed(_LABEL_HEADING)
        for number, cells in self.rows.items():
            images = self.names[cells[column]] if column < len(cells) else set()
            if not images:
                raise self._error(number, f"names no image in {self.folder}: {self.lines[number - 1][:80]!r}")
            if len(images) > 1:
                way_out = f"Give its path from {self.folder}"
                raise self._error(number, f"names {cells[column]!r}, which fits several images. {way_out}")
            if headed and any(cells[len(self.headings) :]):
                raise self._error(number, "has more cells than there are headings")
            others = [cell for at, cell in enumerate(cells) if (at in headed if headed else at != column)]
            (image,), label = images, self._class(number, others, classes, count)
            if labels.setdefault(image, label) != label:
                earlier = f"an earlier line gave it {labels[image]}"
                raise self._error(number, f"gives {image.name} the class {label}, and {earlier}")
        return labels


def parse_labels(
    data: bytes, source: str, images: Sequence[Path], folder: Path, classes: Sequence[str] = (), count: int = 0
) -> dict[Path, int]:
    """`count` is how many classes the model has. A name in another encoding than Unicode's matches no image."""
    table = _Table(decoded(data, source, "replace"), source, images, folder)
    if not table.rows:
        raise OffloadError(
            f"{source} labels none of the images in {folder}. Each line needs a file name and a class index."
        )
    readings, errors = [], []
    for column in table.image_columns():
        try:
            readings.append(table.labels(column, classes, count))
        except OffloadError as error:
            errors.append(error)
    if not readings:
        raise errors[0]
    if any(reading != readings[0] for reading in readings):
        raise OffloadError(
            f"In {source} either column could name the images. Head them `file` and `label`, or give the names "
            "their suffixes."
        )
    return readings[0]
