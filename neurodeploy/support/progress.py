"""One line on standard error that says what a long wait is for, in a terminal or in Jupyter.

    with progress("Validating", total=len(data)) as advance:
        ...
        advance(len(batch))

Nothing shows in the first two seconds, or in a pipe or a file. Waits may nest, and may be in any
thread. A thread of its own draws the line, so it also moves during one long call.
"""

import contextvars
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from operator import length_hint
from typing import TypeVar

from neurodeploy.errors import printable

QUIET_S = 2.0
REDRAW_S = 0.25
Item = TypeVar("Item")


@dataclass(eq=False)
class _Wait:
    what: str
    total: int | None
    done: int = 0
    began_s: float = field(default_factory=time.monotonic)
    # By this, Jupyter knows under which cell the line belongs.
    context: contextvars.Context = field(default_factory=contextvars.copy_context)

    @property
    def age_s(self) -> float:
        return time.monotonic() - self.began_s

    def advance(self, count: int = 1) -> None:
        self.done += count

    def __str__(self) -> str:
        count = f" {self.done:,}" if self.done or self.total else ""
        count += f" of {self.total:,}" if self.total else ""
        if self.total and 0 < self.done < self.total:
            return f"{self.what}{count} ({self.age_s * (self.total / self.done - 1):.0f} s left)"
        return f"{self.what}{count} ({self.age_s:.0f} s)"


class _Line:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.waits: list[_Wait] = []
        self.drawer = threading.Thread()
        self.width = 0  # of what stands on the screen

    def add(self, wait: _Wait) -> None:
        with self.lock:
            self.waits.append(wait)
            if not self.drawer.is_alive():
                self.drawer = threading.Thread(target=self.keep_drawing, daemon=True)
                self.drawer.start()

    def remove(self, wait: _Wait) -> None:
        with self.lock:
            self.waits.remove(wait)
            if not self.waits:
                self.write("")

    def keep_drawing(self) -> None:
        while True:
            time.sleep(REDRAW_S)
            with self.lock:
                if not self.waits:
                    self.drawer = threading.Thread()
                    return
                first, *others = self.waits
                if first.age_s >= QUIET_S:
                    shown = [first, *(each for each in others if each.age_s > REDRAW_S)]
                    first.context.run(self.write, " > ".join(map(str, shown)))

    def write(self, text: str) -> None:
        with self.lock, suppress(OSError, ValueError):  # a closed terminal must not end the work
            if text or self.width:
                text = printable(text).replace("\n", " ")[: shutil.get_terminal_size().columns - 1]
                sys.stderr.write(f"\r{text:{self.width}}" + ("" if text else "\r"))
                sys.stderr.flush()
                self.width = len(text)


_line = _Line()


def _is_watched() -> bool:
    in_jupyter = type(sys.stderr).__module__.startswith("ipykernel")
    return in_jupyter or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())


@contextmanager
def progress(what: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """Shows progress around a wait, or as a function's decorator. Yields `advance(count=1)`."""
    wait = _Wait(what, total)
    if not _is_watched():
        yield wait.advance
        return
    _line.add(wait)
    try:
        yield wait.advance
    finally:
        _line.remove(wait)


def track(items: Iterable[Item], what: str, total: int | None = None) -> Iterator[Item]:
    """Yields the items, counted as each is finished."""
    with progress(what, total or length_hint(items)) as advance:
        for item in items:
            yield item
            advance()


def erase() -> None:
    """Erases the progress line before other text is printed. It comes back below that."""
    _line.write("")


@contextmanager
def paused() -> Iterator[None]:
    """Keeps the progress line away around text that takes a while to print."""
    with _line.lock:
        erase()
        yield
