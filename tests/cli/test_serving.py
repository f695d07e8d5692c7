"""`run --serve` and `--show`. Each server is this test's own, on loopback."""

import contextlib
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

import cv2
import numpy as np
import pytest
from detectors import built
from playwright.sync_api import expect, sync_playwright
from support import program

import vitis_offload
from vitis_offload import tasks
from vitis_offload.cli import main
from vitis_offload.cli.arguments import parser
from vitis_offload.cli.run.viewing.latest import MOST_VIEWERS, Latest
from vitis_offload.cli.run.viewing.server import Server

HOSTILE = "<img src=x onerror='document.title=1'>é"
SCENE = cv2.resize(np.random.default_rng(0).integers(0, 256, (6, 16, 3), np.uint8), (640, 90))
opened = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


def until(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def write_video(path, count, fps=10):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), fps, (160, 90))
    for at in range(count):
        writer.write(SCENE[:, 3 * at % 480 :][:, :160].copy())
    writer.release()
    return path


def status_of(link, method="GET"):
    try:
        with opened(urllib.request.Request(link, method=method), timeout=120) as answer:
            return answer.status
    except urllib.error.HTTPError as error:
        return error.code


def route(link, path):
    return link.replace("/?", f"/{path}?")


def fetched(link, path):
    return json.load(opened(route(link, path), timeout=120))


@contextlib.contextmanager
def serving(*words, **options):
    """The command, and the link that it prints."""
    command = [sys.executable, "-m", "vitis_offload", "run", *map(str, words), "--serve", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.kill()


@pytest.fixture
def live():
    """A server whose stream takes a step only when it is told to."""
    model, drawn = vitis_offload.load(built("yolov8")), []
    noise = np.random.default_rng(0).integers(0, 256, (360, 640, 3), np.uint8)  # large as a JPEG
    stream, show = model.stream(itertools.repeat(noise)), tasks.show_for(model.task)
    view, show.view = show.view, lambda result, frame: drawn.append(result.index) or view(result, frame)
    latest = Latest(model.device, show, stream)
    with stream, Server("127.0.0.1", 0, latest) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        server.link = f"http://127.0.0.1:{server.server_address[1]}/?token={server.token}"
        server.drawn, server.step = drawn, lambda: latest.add(next(stream))
        yield server
        latest.close()
        server.shutdown()


def test_only_this_machine_is_let_in_unless_another_address_is_named():
    addresses = {(): ("127.0.0.1", None), ("9000",): ("127.0.0.1", 9000), (":9",): ("127.0.0.1", 9)}
    addresses |= {("0.0.0.0",): ("0.0.0.0", None), ("[::1]:80",): ("::1", 80)}
    for words, address in addresses.items():
        assert parser().parse_args(["run", "b", "0", "--serve", *words]).serve == address


def test_nothing_is_given_without_the_token(live):
    live.step()
    for path in ("", "stream.mjpg", "snapshot.jpg", "results.json", "status.json", "threshold"):
        link, method = route(live.link, path), "POST" if path == "threshold" else "GET"
        for wrong in (link.partition("?")[0], link[:-1], f"{link}%C3%A9"):
            assert status_of(wrong, method) == 403
    assert not live.drawn and status_of(live.link) == 200
    assert [status_of(f"{route(live.link, 'threshold')}&value={x}", "POST") for x in ("nan", 2, 0.5)] == [400, 400, 200]


def test_only_a_viewer_makes_it_draw_and_a_stalled_one_holds_nothing_up(live):
    for _ in range(3):
        live.step()
    assert fetched(live.link, "results.json")["frame"] == 2 and not live.drawn
    with socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stalled.connect(live.server_address)
        stalled.sendall(f"GET /stream.mjpg?token={live.token} HTTP/1.0\r\n\r\n".encode())
        until(lambda: live.drawn)
        for _ in range(20):
            live.step()
            time.sleep(0.04)
        assert len(live.drawn) < 5 and fetched(live.link, "results.json")["frame"] == 22
    until(lambda: not fetched(live.link, "status.json")["viewers"])


def test_viewers_share_one_picture_up_to_their_limit(live):
    live.step()
    with contextlib.ExitStack() as stack:
        for _ in range(MOST_VIEWERS):
            assert b"\xff\xd8" in stack.enter_context(opened(route(live.link, "stream.mjpg"), timeout=120)).read(200)
        assert live.drawn == [0] and status_of(route(live.link, "stream.mjpg")) == 503


def test_a_video_plays_at_its_own_rate_and_the_page_stays(tmp_path):
    source = write_video(tmp_path / "in.avi", 4, fps=2)
    with serving(built("yolov8").path, source, "-o", tmp_path / "out.jsonl", "--device", "simulator") as (run, link):
        assert link.startswith("http://127.0.0.1:")
        last = until(lambda: (entry := fetched(link, "results.json")).pop("state") == "ended" and entry)
        assert last == json.loads((tmp_path / "out.jsonl").read_text().splitlines()[3]) and last["boxes"]
        run.send_signal(signal.SIGTERM)
        assert float(run.communicate()[0].split("4 frames at ")[1].split()[0]) < 3 and not run.returncode


def test_a_window(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr("vitis_offload.cli.process.tune", lambda: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    words, shown = ["run", str(built("yolov8").path), str(write_video(tmp_path / "in.avi", 9)), "--show", "--json"], []
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    assert main(words) == 2 and "needs a display, and there is none" in capfd.readouterr().err

    monkeypatch.setattr("vitis_offload.cli.run.running.check_display", lambda: None)
    for name in ("namedWindow", "destroyWindow", "getWindowProperty"):
        monkeypatch.setattr(cv2, name, lambda *_: 1)
    monkeypatch.setattr(cv2, "imshow", lambda _, picture: shown.append(picture))
    monkeypatch.setattr(cv2, "waitKey", lambda _: ord("q") if len(shown) == 3 else -1)
    assert main(words) == 0 and len(shown) == 3
    assert np.array_equal(shown[0], next(vitis_offload.load(built("yolov8")).stream(words[2])).draw())


@pytest.mark.slow
def test_the_page_in_chromium(copy, tmp_path):
    manifest = json.loads((path := copy(built("yolov8")) / "manifest.json").read_text())
    path.write_text(json.dumps({**manifest, "classes": [f"{HOSTILE}{n}" for n in range(3)]}))
    source, trouble, requests = write_video(tmp_path / f"{HOSTILE}.avi", 3000, fps=5), [], []
    with serving(path.parent, source, "--device", "simulator") as (run, link), sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--no-proxy-server"]
        browser = playwright.chromium.launch(executable_path=program("chromium", "chromium"), args=flags)
        page, patient = browser.new_page(viewport={"width": 360, "height": 740}), {"timeout": 120_000}
        page.set_default_timeout(120_000)
        assert page.goto(link.partition("?")[0]).status == 403 and not page.locator("img").count()
        page.on("pageerror", trouble.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(link, wait_until="domcontentloaded")

        expect(page.locator("#counts")).to_contain_text(HOSTILE, **patient)
        assert page.inner_text("#source") == source.name and page.locator("img").count() == 1
        assert "not running on a DPU" in page.inner_text("#host") and "network" in page.inner_text("#steps")
        until(lambda: page.evaluate("document.images[0].naturalWidth") == 160)
        first = page.locator("#picture").screenshot()
        until(lambda: page.locator("#picture").screenshot() != first)
        assert page.evaluate("document.documentElement.scrollWidth") == 360

        with page.expect_download() as download:
            page.click("#snapshot")
        assert cv2.imdecode(np.fromfile(Path(download.value.path()), np.uint8), 1).shape == (90, 160, 3)
        page.locator("#threshold").fill("1")
        expect(page.locator("#counts")).to_have_text("Nothing", **patient)
        assert fetched(link, "results.json")["boxes"] == []

        os.truncate(source, 0)
        expect(page.locator("#notice")).to_contain_text("has ended", **patient)
        run.stdout.close()  # as when ssh has gone
        assert run.wait(120) == 141
    assert not trouble and all(url.startswith((link.partition("?")[0], "data:")) for url in requests)
