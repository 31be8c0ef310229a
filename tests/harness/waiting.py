"""Waits with a bound."""

import time
from collections.abc import Callable
from typing import TypeVar

# Seconds. Generous, since a wait ends as soon as it can and a busy machine must not fail a test.
PATIENCE = 120.0

_T = TypeVar("_T")


def wait_until(probe: Callable[[], _T | None], what: str, timeout: float = PATIENCE) -> _T:
    """Returns the probe's first truthy result."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return result
