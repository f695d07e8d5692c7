"""For a reader of text: its characters, and files with an image's name and its text on each line."""

from __future__ import annotations

import re
import unicodedata
from pathlib import Path

from vitis_offload.data.class_names import YAML_SUFFIXES, read_json, read_yaml
from vitis_offload.data.datasets import Dataset
from vitis_offload.data.labels import LARGEST_BYTES, ImageNames
from vitis_offload.data.samples import check_source
from vitis_offload.errors import OffloadError
from vitis_offload.files import read_text
from vitis_offload.media.images import SUFFIXES, find_images

_TABLES, _LIKE_LABELS = (".txt", ".csv", ".tsv"), re.compile(r"label|(^|[\W_])gt($|[\W_])", re.IGNORECASE)
# A name ends with its suffix, or else at the first tab or comma. Only the text may hold the separator again.
_SUFFIX = "|".join(map(re.escape, SUFFIXES))
_LINES = [
    re.compile(rf'"?(.+?(?:{_SUFFIX}))"?(?:(\t|, ?|; ?| +)(.*))?', re.IGNORECASE),
    re.compile(r'"?([^\t,]+?)"?(\t|, ?)(.*)'),
]


def characters_in(text: str) -> list[str]:
    """One on each line, or all on one line. A space is a character too."""
    lines = [line for line in re.split(r"\r?\n", text) if line]
    return list(lines[0]) if len(lines) == 1 else lines


def read_characters(path: Path) -> list[str]:
    """From a text file, a JSON list, or the inference.yml of a PaddleOCR model."""
    if path.suffix.lower() in YAML_SUFFIXES:
        steps = read_yaml(path).get("PostProcess")
        found = steps.get("character_dict") if isinstance(steps, dict) else None
    else:
        found = read_json(path) if path.suffix.lower() == ".json" else characters_in(read_text(path))
    if not isinstance(found, list) or not all(isinstance(character, str) for character in found):
        raise OffloadError(f"{path} is not a list of characters. Give a text file with one on each line.")
    return found


def _unquoted(text: str, separator: str) -> str:
    """As a spreadsheet or ICDAR quotes it."""
    is_quoted = separator.strip() and len(text) > 1 and text[0] == text[-1] == '"'
    return re.sub(r'["\\]"', '"', text[1:-1]) if is_quoted else text


def _texts(table: Path) -> dict[Path, str]:
    if table.stat().st_size > LARGEST_BYTES:
        raise OffloadError(f"{table} is over {LARGEST_BYTES >> 20} MiB. Score a part of the data set.")
    names, texts = ImageNames(find_images(table.parent), table.parent), dict[Path, str]()
    for number, line in enumerate(re.split(r"\r?\n", read_text(table)), 1):
        parts = next(filter(None, (form.fullmatch(line) for form in _LINES)), None)
        images = names[parts[1]] if parts else set()
        if parts and len(images) == 1:
            text = unicodedata.normalize("NFC", _unquoted((parts[3] or "").strip(), parts[2] or ""))
            if texts.setdefault(min(images), text) != text:
                raise OffloadError(f"Line {number} of {table} gives {parts[1]} another text than an earlier line.")
        elif line.strip() and (texts or images or _LINES[0].fullmatch(line)):  # headings may stand first
            problem = "several images" if images else "no image"
            raise OffloadError(f"Line {number} of {table} names {problem} in {table.parent}: {line[:80]!r}.")
    if not texts:
        raise OffloadError(f"{table} names no image in {table.parent}. Each line needs a name, a tab and the text.")
    return texts


def find_texts(path: Path) -> tuple[Dataset, dict[str, str]]:
    """The samples, and each one's text by its path. Other data is taken as it is, with no texts."""
    check_source(path)
    files = [x for x in sorted(path.iterdir()) if _LIKE_LABELS.search(x.stem)] if path.is_dir() else [path]
    tables = [x for x in files if x.suffix.lower() in _TABLES and x.is_file() and x.name[0] != "."]
    if len(tables) > 1:
        listed = ", ".join(x.name for x in tables)
        raise OffloadError(f"{path} has several labels files ({listed}). Pass the right one as --data.")
    if not tables:
        return Dataset(path, warnings=[f"{path} has no texts. Give a file with a name and a text on each line."]), {}
    texts = _texts(tables[0])
    return Dataset(list(texts)), {str(image): text for image, text in texts.items()}
