"""The HTML report, in Chromium."""

from collections import OrderedDict

import pytest
from playwright.sync_api import sync_playwright
from support import build_on_noise, offload, program
from torch import nn

pytestmark = pytest.mark.slow
HOSTILE = "<img src=x onerror='document,title=1'></script><b>é"


@pytest.fixture
def visit():
    """Opens a file. Afterwards, there must have been no error and no request for anything else."""
    trouble = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program("chromium", "chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page(offline=True)
        page.on("pageerror", trouble.append)
        page.on("console", lambda message: trouble.append(message.text))
        page.on(
            "request",
            lambda request: (
                request.is_navigation_request() or request.url.startswith("data:") or trouble.append(request.url)
            ),
        )
        yield lambda path: page.goto(path.as_uri()) and page
    assert trouble == []


def test_a_segmenters_page(visit, segmenter):
    page = visit(segmenter.path / "report.html")
    assert "estimated DPU time" in page.inner_text(".cards") and "dB" in page.inner_text(".cards")
    assert page.eval_on_selector_all(".masks img", "images => images.map(image => image.naturalWidth)") == [48] * 3
    assert page.locator("section > .graph .dpu").count() == page.locator("section > .graph .cpu").count() == 1
    assert page.locator(".timeline path").count() == 4
    assert all(words in page.inner_text("#cpu-ops") for words in ("resize", "no convolution comes after it"))


def test_many_subgraphs_sorting_and_hostile_names(visit, tmp_path):
    layers = [
        (f"{HOSTILE}{index}", nn.Softmax(1) if index % 2 else nn.Conv2d(64, 64, 1 + index % 4)) for index in range(11)
    ]
    built = build_on_noise(nn.Sequential(OrderedDict(layers)), [(1, 64, 20, 20)], tmp_path / "out", effort="fast")
    offload("inspect", built.path, "--html", tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    assert page.locator("section > .graph .dpu").count() == 6
    assert page.locator("img").count() == 0 and HOSTILE in page.inner_text("#cpu-ops")
    for descending in (True, False):
        page.click("#layers th:has-text('cycles')")
        cycles = [int(cell.replace(",", "")) for cell in page.locator("#layers td:nth-child(4)").all_inner_texts()]
        assert cycles == sorted(cycles, reverse=descending) and len(set(cycles)) > 2
