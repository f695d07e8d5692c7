"""The summary fits a screen, gives a verdict, and leaves the rest to --verbose."""

import re

import pytest
import torch
from detectors import built
from support import Net, analyse, offload
from torch import nn

from vitis_offload.report import text
from vitis_offload.report.text.grading import grade


def output(name="out", match=None, decibels=None, agreement=None):
    return {"name": name, "match": match, "sqnr_db": decibels, "agreement": agreement}


def test_a_healthy_detector_fits_a_screen_in_plain_words():
    bundle = built("yolov8")
    printed = offload("inspect", bundle.path)
    assert bundle.report["subgraphs"] and bundle.report["cpu_ops"] and not printed.stderr
    assert len(printed.stdout.splitlines()) <= 30
    assert re.findall(r"^  (\w+)  ", printed.stdout, re.MULTILINE)[:4] == ["Task", "Accuracy", "Speed", "DPU"]
    assert not re.search("(?i)yardstick|twin|ramp|refit|crest|warning|SQNR", printed.stdout.partition("To try")[0])
    assert "which `predict` does without" in offload("inspect", bundle.path, "--verbose").stdout


@pytest.mark.parametrize(
    ("report", "word", "figure"),
    [
        ({"task": "detect", "accuracy": [output(match=90.9, decibels=10)]}, "good", "by 90%"),
        ({"task": "detect", "accuracy": [output(match=87.9, decibels=40)]}, "fair", "by 87%"),
        ({"task": "detect", "head": "detr", "accuracy": [output(match=85)]}, "good", "by 85%"),
        ({"task": "classify", "accuracy": [output(match=90, decibels=13)]}, "fair", "by 90%"),
        ({"task": "classify", "accuracy": [output(match=90, decibels=30)]}, "good", "by 90%"),
        ({"task": "classify", "accuracy": [output(match=99)], "accepted_losses": ["In the dark"]}, "poor", "by 99%"),
        ({"task": "raw", "accuracy": [output(decibels=40)]}, "good", "by 1.0%"),
        ({"task": "raw", "accuracy": [output(decibels=40), output("b", decibels=20)]}, "fair", "b, differs"),
        ({"task": "raw", "accuracy": [output(decibels=40), output(agreement=80)]}, "fair", "80% of its whole"),
    ],
)
def test_the_verdict(report, word, figure):
    assert grade(report).word == word and figure in grade(report).figure
    assert grade({**report, "timing_only": ["it is a trial build"]}) is None


def test_a_figure_from_few_samples_is_said_to_flatter(classifier):
    report = classifier.report
    assert "flatters" in text.summary(report)
    assert "flatters" not in text.summary({**report, "calibration": {**report["calibration"], "judges_chose": False}})


def test_operators_that_split_the_model_have_their_reasons_and_many_are_counted(free_trips):
    functions = (torch.sin, torch.cos, lambda x: x.cumsum(1), lambda x: x.log_softmax(2), lambda x: x.amin(1, True) * x)

    def forward(*layers_and_input):
        *layers, x = layers_and_input
        for layer, function in zip(layers, functions):
            x = layer(function(x))
        return x

    report = analyse(Net(forward, *(nn.Conv2d(16, 16, 3, padding=1) for _ in functions)), (1, 16, 16, 16)).report()
    summary, costliest = text.summary(report), max(report["cpu_ops"], key=lambda op: op["estimated_share"])
    assert len(report["subgraphs"]) > 1 and costliest["reason"] in summary.partition("  DPU  ")[0]
    assert "which --verbose lists" in summary and len(summary.splitlines()) <= 20


def test_verbose_has_all_spending_and_the_unusual_views(classifier):
    spent = {"extra_time": 20.0, "twins": {"a": 3}, "ramps": {"b": 1}, "pairs": {"c": 1}, "remainders": {"d": 1}}
    subgraphs = [{**classifier.report["subgraphs"][0], "spent": spent}]
    report = {**classifier.report, "subgraphs": subgraphs, "unusual": {"darker": [output(match=91)]}}
    for words in ("3 twin channels", "1 more ramp", "1 paired layer", "1 remainder", "on darker views: 91.0% match"):
        assert words in text.details(report) and words not in text.summary(report)
