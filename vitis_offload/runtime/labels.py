"""Labels files, as people and spreadsheets save them: a file name and a class on each line."""

from __future__ import annotations

import codecs
import csv
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from vitis_offload.errors import OffloadError

LARGEST_BYTES = 64 << 20
_LABEL_HEADINGS = ("label", "class", "target", "class_id", "class_index", "label_id", "category")
_NUMBER = re.compile(r"\+?(\d{1,9})([.,]0+)?", re.ASCII)


def _key(name: str) -> str:
    """Windows writes backslashes and ignores case; macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", name.strip().replace("\\", "/")).removeprefix("./").casefold()


def _index(images: Sequence[Path], folder: Path) -> dict[str, Path | None]:
    """Each way to name an image; None if the name fits several."""
    names: dict[str, Path | None] = {}
    for image in images:
        for name in {_key(image.name), _key(image.stem)}:
            names[name] = None if name in names else image
    names.update({_key(str(image.relative_to(folder))): image for image in images})
    return names


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":  # a name may hold spaces, so only the last one separates
        return [cell.strip("\"'") for cell in line.strip().rsplit(None, 1)]
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    except csv.Error:
        return []


def _class(cells: list[str], classes: Sequence[str], where: str) -> int:
    filled = [cell.strip("'") for cell in cells if cell]
    numbers = {int(match[1]) for match in map(_NUMBER.fullmatch, filled) if match}
    named = {classes.index(cell) for cell in filled if cell in classes}
    if len(numbers or named) != 1:
        problem = "several numbers; head the right column `label`" if numbers else "no class index"
        raise OffloadError(f"{where} has {problem}: {', '.join(filled)[:80]!r}.")
    return (numbers or named).pop()


def parse_labels(
    data: bytes, source: str, images: Sequence[Path], folder: Path, classes: Sequence[str] = ()
) -> dict[Path, int]:
    """Lines before the first that names an image are titles or headings."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    lines = data.decode("utf-16" if wide else "utf-8-sig", "replace").splitlines()
    names = _index(images, folder)

    def image_at(cells: list[str]) -> tuple[int, str] | None:
        keys = [
            (at, key)
            for at, cell in enumerate(cells)
            for key in (_key(cell), _key(cell).rpartition("/")[2])
            if key in names
        ]
        return max(keys, key=lambda found: "." in found[1], default=None)  # a class number may also be an image's stem

    separator = max(
        "\t,;| ",
        key=lambda mark: sum(
            len(cells) > 1 and bool(image_at(cells)) for cells in (_cells(x, mark) for x in lines[:200])
        ),
    )
    labels: dict[Path, int] = {}
    column = None
    for number, line in enumerate(lines, 1):
        cells, where = _cells(line, separator), f"Line {number} of {source}"
        found = image_at(cells)
        headed = [at for at, cell in enumerate(cells) if cell.lower() in _LABEL_HEADINGS]
        if not any(cells) or (found is None and line.lstrip().startswith("#")):
            continue
        if found is None:
            if not headed and (labels or any(re.search(r"\.(jpe?g|png|bmp)$", cell, re.I) for cell in cells)):
                raise OffloadError(f"{where} names no image in {folder}: {line[:80]!r}.")
            column = headed[0] if headed else column
            continue
        image = names[found[1]]
        if image is None:
            raise OffloadError(f"{where} names {found[1]!r}, which fits several images. Give its path from {folder}.")
        others = cells[column : column + 1] if column is not None else cells[: found[0]] + cells[found[0] + 1 :]
        label = _class(others, classes, where)
        if labels.setdefault(image, label) != label:
            raise OffloadError(
                f"{where} gives {image.name} the class {label}, and an earlier line gave it {labels[image]}."
            )
    if not labels:
        raise OffloadError(
            f"{source} labels none of the images in {folder}. Each line needs a file name and a class index."
        )
    return labels
