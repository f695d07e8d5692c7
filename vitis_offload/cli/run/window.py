"""--show: the drawn stream in a window."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from vitis_offload.errors import OffloadError
from vitis_offload.media.images import opencv
from vitis_offload.tasks.raw.show import Show

_CLOSING_KEYS = (ord("q"), 27)  # and Escape
_INSTEAD = "Use --serve, which shows it in a browser."


def check_display() -> None:
    """In another process, since Qt and GTK end one whose display does not answer."""
    if not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise OffloadError(f"--show needs a display, and there is none: DISPLAY is not set. {_INSTEAD}")
    trial = subprocess.run([sys.executable, "-c", "import cv2; cv2.namedWindow('-')"], capture_output=True, check=False)
    if b"not implemented" in trial.stderr:
        raise OffloadError(f"--show needs an OpenCV that has windows, and this one is headless. {_INSTEAD}")
    if trial.returncode:
        raise OffloadError(f"--show could not open a window on the display that DISPLAY names. {_INSTEAD}")


class Window:
    """Closing it, Q or Escape calls `on_close`."""

    def __init__(self, title: str, show: Show) -> None:
        self._title, self._show, self._was_seen = title.encode("ascii", "replace").decode(), show, False
        self.on_close: Callable[[], None] = lambda: None

    def __enter__(self) -> Window:
        opencv().namedWindow(self._title, opencv().WINDOW_NORMAL)
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(opencv().error):
            opencv().destroyWindow(self._title)

    def _is_gone(self) -> bool:
        """Some toolkits never say that a window is visible, and some raise once it has gone."""
        try:
            is_seen = opencv().getWindowProperty(self._title, opencv().WND_PROP_VISIBLE) > 0
        except opencv().error:
            is_seen = False
        self._was_seen |= is_seen
        return self._was_seen and not is_seen

    def add(self, result: Any) -> None:
        opencv().imshow(self._title, self._show.view(result, result.frame))
        if opencv().waitKey(1) & 0xFF in _CLOSING_KEYS or self._is_gone():
            self.on_close()
