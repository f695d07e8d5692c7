"""The headline's time for a whole frame, and the warning when the DPU has under half of it."""

import json
from dataclasses import replace

import pytest
from detectors import built
from support import PROJECT, ZCU104, Net, analyse
from torch import nn

from vitis_offload.pipeline.sizing import on_each_size
from vitis_offload.report import estimates, page, rates, text


def test_the_headline_gives_the_frame_then_its_parts(three_subgraphs):
    report = three_subgraphs.report
    estimate, line = report["estimate"], text.details(report).partition("and not measured\n")[2].splitlines()[0]
    assert estimate["calls_ms"] == pytest.approx(0.75)
    assert estimate["total_ms"] == pytest.approx(sum(estimate[key] for key in ("dpu_ms", "cpu_ms", "conversions_ms")))
    slower = max(estimate["dpu_ms"], estimate["cautious_dpu_ms"])
    assert estimate["frame_ms"] == pytest.approx(estimate["total_ms"] - estimate["dpu_ms"] + slower)
    assert f"Speed     {text.milliseconds(estimate['frame_ms'])} " in text.summary(report)
    assert line.startswith(f"  {text.milliseconds(estimate['frame_ms'])} for a frame: DPU {text.milliseconds(slower)},")
    assert line.endswith("calls 0.75 ms") and "not measured" in text.summary(report)
    assert any("under half" in warning for warning in report["warnings"])


def test_the_warning_names_a_costly_operator():
    slow = analyse(Net(lambda conv, x: conv(x).sin(), nn.Conv2d(3, 16, 1)), (1, 3, 64, 64)).report()
    assert len(slow["subgraphs"]) == 1 and "is sin on the CPU" in slow["warnings"][0]
    deep = analyse(nn.Sequential(*(nn.Conv2d(256, 256, 3, padding=1) for _ in range(4))), (1, 256, 16, 16)).report()
    assert deep["estimate"]["dpu_ms"] > deep["estimate"]["total_ms"] / 2 and not deep["warnings"]


def test_a_detectors_frame_runs_to_boxes_by_the_route_that_it_has():
    fast, slow = built("yolov5").report, built("unusual").report
    assert all(op["skipped_by_predict"] for op in fast["cpu_ops"]) and fast["cpu_ops"]
    assert not any(op["skipped_by_predict"] for op in slow["cpu_ops"])
    assert fast["estimate"]["cpu_ms"] == fast["estimate"]["preprocessing_ms"] + fast["estimate"]["decoding_ms"]
    assert slow["estimate"]["total_ms"] > fast["estimate"]["total_ms"]
    assert "from a 1080p frame to boxes" in text.summary(fast)


def test_every_task_that_takes_photos_is_charged_from_1080p():
    classifier = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(8, 1000))
    steps = {"preprocess": "imagenet", "crop": 0.95, "interpolation": "bicubic"}
    report = analyse(classifier, (1, 3, 224, 224), preprocessing=steps).report()
    estimate = report["estimate"]
    assert 3 * 1030**2 / 1e6 < estimate["preprocessing_ms"] < estimate["frame_ms"] - estimate["slower_dpu_ms"] < 6
    assert "from a 1080p frame to classes" in text.summary(report) and "or writing video" in text.summary(report)
    assert estimate["conversions_ms"] - estimate["calls_ms"] > 0.4e-6 * 3 * 224**2
    mask = analyse(nn.Conv2d(3, 5, 3, 2), (1, 3, 64, 64), preprocessing={"preprocess": "0to1"}).report()["estimate"]
    assert mask["answer"] == "mask" and mask["decoding_ms"] > 1080 * 1920 / 1e6


def test_masks_are_charged_at_a_stated_number():
    partition = analyse(nn.Conv2d(3, 32, 4, 4), (1, 3, 64, 64)).partition
    boxes, masks = (estimates.frame(partition, 1, estimates.Route(1, True, True, x)) for x in ("boxes", "masks"))
    assert masks["answer"] == "5 masks" and masks["total_ms"] > boxes["total_ms"] + 2


@pytest.mark.parametrize(("cores", "worth"), [(1, 1), (2, 1.84), (3, 2.31), (4, 2.31)])
def test_dpu_cores_slow_each_other(cores, worth):
    report = {"estimate": {"dpu_ms": 8, "slower_dpu_ms": 10, "total_ms": 9}, "subgraphs": []}
    assert rates.stream(report, replace(ZCU104, cores=cores))["estimated_fps"] == pytest.approx(100 * worth)


def test_a_released_report_still_shows():
    report = json.loads((PROJECT / "tests" / "fixtures" / "format-1" / "report.json").read_text())
    assert "for a frame: DPU" in text.details(report) and "estimated for a frame" in page.render(report)


def test_a_streams_rate_names_what_binds_it():
    models = {
        "DPU cores": (nn.Sequential(*(nn.Conv2d(64, 64, 3, padding=1) for _ in range(40))), (1, 64, 32, 32)),
        "memory": (nn.Sequential(nn.Flatten(), nn.Linear(2048, 2048)), (1, 2048, 1, 1)),
        "CPU cores": (Net(lambda conv, x: conv(x).sin(), nn.Conv2d(3, 16, 1)), (1, 3, 64, 64)),
    }
    for limit, (model, shape) in models.items():
        report = analyse(model, shape).report()
        assert report["stream"]["bound_by"] == limit and f"bound by the {limit}" in text.summary(report)
        assert 1 < report["stream"]["estimated_fps"] * report["estimate"]["total_ms"] / 1000 <= 6


def test_a_square_letterbox_is_told_what_a_wide_one_saves():
    model, steps = nn.Conv2d(3, 8, 3), {"preprocess": "0to1", "letterbox": True}
    square, wide = (analyse(model, (1, 3, rows, 320), preprocessing=steps).report() for rows in (320, 192))
    saved = square["estimate"]["total_ms"] - wide["estimate"]["total_ms"]
    assert square["wide_input"]["estimated_ms_saved"] == pytest.approx(saved, rel=0.1) and not wide["wide_input"]
    assert "192x320" in text.summary(square)


def test_each_size_of_dpu_has_a_row():
    rows = on_each_size(analyse(nn.Conv2d(64, 64, 3), (1, 64, 32, 32)))
    times = [row["estimate"]["dpu_ms"] for row in rows]
    assert len(rows) == 8 and times[0] > 4 * times[-1] and all(row["subgraphs"] == 1 for row in rows)
    assert text.sizes("m", rows).splitlines()[-2].split()[-5:] == ["52,161", "710", "255", "to", "315"]


def test_a_detector_of_several_subgraphs_is_charged_for_no_float_image(free_trips):
    def forward(first, second, x):
        queries = second(first(x).cos()).flatten(2).transpose(1, 2)
        return queries[..., 4:] - 4, queries[..., :4].sigmoid()

    analysis = analyse(Net(forward, nn.Conv2d(3, 8, 8, 8), nn.Conv2d(8, 7, 1)), (1, 3, 48, 64), head="detr")
    assert len(analysis.partition.subgraphs) == 2 and analysis.purpose.route(analysis.partition, None).table
