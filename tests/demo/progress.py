"""A progress bar on a terminal, and a line a second elsewhere."""

import collections
import sys
import time

_BAR_WIDTH = 24
_RATE_SECONDS = 2.0
_ERASE_LINE = "\r\x1b[K"


class Progress:
    def __init__(self, total: int) -> None:
        self._total = total
        self._on_terminal = sys.stdout.isatty()
        self._samples: collections.deque[tuple[float, int]] = collections.deque()
        self._printed_at = 0.0

    def show(self, rows: int, last: bool = False) -> None:
        now = time.monotonic()
        self._samples.append((now, rows))
        while len(self._samples) > 1 and self._samples[1][0] < now - _RATE_SECONDS:
            self._samples.popleft()
        then, rows_then = self._samples[0]
        rate = (rows - rows_then) / (now - then) if now > then else 0
        bar = "#" * (_BAR_WIDTH * rows // self._total)
        line = f"  [{bar:.<{_BAR_WIDTH}}] {rows:>7,} of {self._total:,} rows  {rate:>7,.0f} rows/s"
        if self._on_terminal:
            print(_ERASE_LINE + line, end="\n" if last else "", flush=True)
        elif last or now - self._printed_at >= 1:
            self._printed_at = now
            print(line, flush=True)

    def say(self, text: str) -> None:
        print(_ERASE_LINE + text if self._on_terminal else text, flush=True)
