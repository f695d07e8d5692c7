"""The names of classes: from a list of them, a YOLO data.yaml, or a COCO JSON file."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vitis_offload.errors import OffloadError, malformed
from vitis_offload.files import read_text

YAML_SUFFIXES = (".yaml", ".yml")
_NUMBERED = re.compile(r"(\d+)(\s*[:,;]\s*|\s+)(\S.*)", re.ASCII)
_NUMBER_HEADING = r"((class|label|category)[ _-]?)?(id|index|idx|number|no\.?|nr)|"  # pandas leaves it blank
_NAME_HEADING = r"((class|label|category|display)[ _-]?)?names?|class(es)?|labels?|category"
_HEADINGS = re.compile(_NUMBER_HEADING, re.IGNORECASE), re.compile(_NAME_HEADING, re.IGNORECASE)
_HEADING_LINE = re.compile(rf"({_NUMBER_HEADING})[\s:]*({_NAME_HEADING})", re.IGNORECASE)
_MOST_DISTINCT_UNITS = 0.75  # a true list repeats a few names too: ImageNet's "crane", or "N/A" for COCO's gaps


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise OffloadError(f"{path} is not valid JSON: {error}.") from None


def read_yaml(path: Path) -> Mapping[str, object]:
    """Every value is text, so that classes called `no` or `007` keep their names."""
    try:
        import yaml
    except ImportError:
        raise OffloadError(
            f"{path} needs PyYAML, and this Python lacks it. Name the folder of images instead."
        ) from None
    try:
        settings = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise OffloadError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(settings, dict):
        raise OffloadError(f"{path} is not a YOLO data.yaml, which has `names:` and `val:`.")
    return settings


def _in_order(numbered: Sequence[tuple[str, str]], path: Path, firsts: Sequence[int]) -> list[str]:
    names = {int(number): name for number, name in numbered if number.isdecimal()}
    if not any(sorted(names) == list(range(first, first + len(numbered))) for first in firsts):
        raise OffloadError(f"The classes in {path} must be numbered 0 to {len(numbered) - 1}, each once.")
    return [names[number] for number in sorted(names)]


def yaml_names(settings: Mapping[str, object], path: Path) -> list[str]:
    names = settings.get("names") or []
    names = _in_order(list(names.items()), path, [0]) if isinstance(names, dict) else names
    if not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
        raise OffloadError(f"`names:` in {path} must be a list of names, or a map from numbers to names.")
    if names and settings.get("nc", str(len(names))) != str(len(names)):
        raise OffloadError(f"{path} has {len(names)} names, and says `nc: {settings['nc']}`.")
    return [name.strip() for name in names]


def coco_categories(data: Any, path: Path, wanted: int) -> list[tuple[int | str, str]]:
    """Ids and names, by id. Some tools add an unused first category, as the others' parent or as the background."""
    if not data.get("categories"):
        raise OffloadError(f"{path} lists no categories.")
    categories = sorted(((x["id"], str(x["name"]).strip()) for x in data["categories"]), key=lambda x: int(x[0]))
    if len({int(category) for category, _ in categories}) < len(categories):
        raise OffloadError(f"{path} gives two of its categories the same id.")
    used = {str(annotation["category_id"]) for annotation in data.get("annotations", [])}
    return categories[1:] if len(categories) == wanted + 1 and str(categories[0][0]) not in used else categories


def _under_headings(lines: list[str], path: Path) -> list[str] | None:
    """The column of names, if the first line heads one among several."""
    for separator in ",;\t" if lines else "":
        headings, *rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        numbers, names = ([at for at, x in enumerate(headings) if kind.fullmatch(x.strip())] for kind in _HEADINGS)
        columns = [[row[at].strip() if at < len(row) else "" for row in rows] for at in range(len(headings))]
        counting = [at for at in numbers + names if all(map(str.isdecimal, columns[at]))]
        names = [at for at in names if at not in counting and all(columns[at])]
        if len(headings) > 1 and rows and names:
            listed = columns[max(names, key=lambda at: "name" in headings[at].lower())]
            return _in_order(list(zip(columns[counting[0]], listed)), path, [0, 1]) if counting else listed
    return None


def _are_amounts(matches: Sequence[re.Match[str]]) -> bool:
    """As in `1 euro`, `2 euro`: without their numbers, many of the names would be the same."""
    units = {match[3].casefold().removesuffix("s") for match in matches}
    return all(match[2] == " " for match in matches) and len(units) <= _MOST_DISTINCT_UNITS * len(matches)


def _listed(path: Path, wanted: int) -> list[str]:
    """One on each line, perhaps after its number. A spreadsheet adds quotes, and separators for empty cells."""
    lines = [line.strip().rstrip(",; \t") for line in read_text(path).splitlines() if not line.startswith("#")]
    lines = [line for line in lines if line.strip('"')]
    if names := _under_headings(lines, path):
        return names
    if len(lines) == wanted + 1 and _HEADING_LINE.fullmatch(lines[0].strip('"')):
        lines = lines[1:]
    matches = [match for line in lines if (match := _NUMBERED.fullmatch(line.replace('"', "", 2)))]
    if len(matches) == len(lines) and min((int(x[1]) for x in matches), default=2) <= 1 and not _are_amounts(matches):
        lines = _in_order([(match[1], match[3]) for match in matches], path, [0, 1])
    return [next(csv.reader([line], delimiter="\n"))[0].strip() for line in lines]


def read_class_names(path: Path, wanted: int) -> list[str]:
    """`wanted` is how many classes the model has. The caller checks that these are as many."""
    if path.suffix.lower() in YAML_SUFFIXES:
        return yaml_names(read_yaml(path), path)
    if path.suffix.lower() != ".json":
        return _listed(path, wanted)
    data = read_json(path)
    with malformed(str(path)):
        if isinstance(data, dict) and "categories" in data:
            return [name for _, name in coco_categories(data, path, wanted)]
        return yaml_names({"names": data}, path)
