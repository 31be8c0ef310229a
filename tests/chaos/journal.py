"""Counts the faults, and writes each to a log with its time, to read beside the hosts' logs."""

import collections
import datetime
import threading
from pathlib import Path


class Journal:
    def __init__(self, file: Path) -> None:
        self.damaged_parts = 0
        self._file = file
        self._counts = collections.Counter[str]()
        self._lock = threading.Lock()
        file.write_text("")

    def fault(self, name: str, detail: str) -> None:
        with self._lock:
            self._counts[name] += 1
        self.note(name, detail)

    def note(self, name: str, detail: str) -> None:
        with self._lock, self._file.open("a") as log:
            print(f"{datetime.datetime.now(datetime.UTC):%FT%T.%fZ} {name}: {detail}", file=log)

    def counts(self) -> collections.Counter[str]:
        with self._lock:
            return self._counts.copy()
