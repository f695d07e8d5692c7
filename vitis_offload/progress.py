"""Progress of long steps. The library only warns; the command line supplies a subclass that prints."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator


class Progress:
    @contextlib.contextmanager
    def step(self, title: str) -> Iterator[Callable[[float], None]]:
        """Yields a function to call with the share that is done, from 0 to 1."""
        yield lambda done: None

    def warn(self, message: str) -> None:
        """Something that the user should see now, and not only in the report."""
        warnings.warn(message, stacklevel=2)
