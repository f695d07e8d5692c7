"""The source tree stays easy to look through."""

from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
MOST_FILES = 20


def test_no_folder_holds_too_many_python_files():
    tops = ("board", "calibration", "models", "scripts", "tests", "vitis_offload")
    counts = Counter(str(path.parent.relative_to(ROOT)) for top in tops for path in (ROOT / top).rglob("*.py"))
    assert counts["vitis_offload/cli"]
    assert {folder: count for folder, count in counts.items() if count > MOST_FILES} == {}
