"""What the three servers have in common."""

import abc
import time
from typing import Self

from services.install import SetupError
from services.process import Process

_START_SECONDS = 240


class Server(Process, abc.ABC):
    """Keeps its data and ports over restarts. Its config is written anew from its attributes at each start."""

    @abc.abstractmethod
    def launch(self) -> None:
        """Starts it without waiting."""

    @abc.abstractmethod
    def _answers(self) -> bool: ...

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while self.running and time.monotonic() < deadline:
            try:
                if self._answers():
                    return
            except OSError:
                pass
            time.sleep(0.1)
        self.kill()
        raise SetupError(f"{self.name} did not start. Its log ends:\n{self.log_tail()}")

    def start(self) -> Self:
        self.launch()
        self.wait_until_ready()
        return self

    def restart(self) -> Self:
        """Stops it cleanly if it runs, then starts it. For a crash, call `kill` first."""
        if self.running:
            self.stop()
        return self.start()
