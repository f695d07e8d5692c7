"""Lists of class names whose numbers are part of the names, or that have headings."""

import pytest

from vitis_offload.data.class_names import read_class_names
from vitis_offload.errors import OffloadError


def read(text, count, folder):
    (folder / "names.txt").write_text(text)
    return read_class_names(folder / "names.txt", count)


@pytest.mark.parametrize(
    "names",
    [
        ["1 euro", "2 euro"],
        ["1 cent", "2 cent", "5 cent"],
        ["1 cent", "2 cents", "1 euro", "2 euros"],
        ["0 people", "1 person", "2 people"],
        ["label", "cap"],
        ["tench, Tinca tinca", "goldfish, Carassius auratus"],
    ],
)
def test_names_that_stay_whole(names, tmp_path):
    assert read("\n".join(names), len(names), tmp_path) == names


@pytest.mark.parametrize(
    "text",
    [
        "id,name\n0,cat\n1,sea lion",
        'Class Name;Class ID\n"sea lion";2\ncat;1\n',
        "index,mid,display_name\n0,/m/01,cat\n1,/m/02,sea lion",
        "name,r,g,b\ncat,0,0,9\nsea lion,9,9,0",
        ",label\n0,cat\n1,sea lion",
        "label\tname\n1\tsea lion\n0\tcat",
        "id name\n0 cat\n1 sea lion",
        "name\ncat\nsea lion",
        "0 cat\n1 sea lion",
    ],
)
def test_numbers_and_headings_are_no_names(text, tmp_path):
    assert read(text, 2, tmp_path) == ["cat", "sea lion"]


def test_a_gap_in_the_numbers_is_refused(tmp_path):
    for text in ("0 cat\n1 dog\n3 fox", "id,name\n0,cat\n1,dog\n3,fox"):
        with pytest.raises(OffloadError, match="numbered 0 to 2"):
            read(text, 3, tmp_path)
