"""Child processes that never outlive their parent, and ports for them."""

import os
import random
import signal
import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

LOOPBACK = "127.0.0.1"

# Below the range that the kernel gives to outgoing connections, which could take the port of a killed server.
_PORTS = range(15000, 32000)
_reservations: list[socket.socket] = []


def free_port() -> int:
    """A free TCP port, which no other caller gets for as long as this process lives."""
    for port in random.SystemRandom().sample(_PORTS, 200):
        # The UDP port of the same number serves as a lock between processes.
        reservation = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        try:
            reservation.bind((LOOPBACK, port))
            with socket.socket() as trial:
                trial.bind((LOOPBACK, port))
        except OSError:
            reservation.close()
            continue
        _reservations.append(reservation)
        return port
    raise OSError(f"no free port between {_PORTS.start} and {_PORTS.stop}")


class Process:
    """A program that appends its output to a log file, and can be started again after it has ended."""

    def __init__(self, name: str, home: Path) -> None:
        self.name = name
        self.home = home
        self.log_file = home / f"{name}.log"
        self._child: subprocess.Popen[bytes] | None = None
        self._watchdog: subprocess.Popen[bytes] | None = None
        home.mkdir(parents=True, exist_ok=True)

    def spawn(self, command: Sequence[str | Path], env: Mapping[str, str] | None = None) -> None:
        if self.running:
            raise RuntimeError(f"{self.name} is already running")
        with self.log_file.open("ab") as log:
            self._child = subprocess.Popen(
                command,
                cwd=self.home,
                env={**os.environ, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        # Its input closes when this process ends, even by `kill -9`.
        self._watchdog = subprocess.Popen(
            ["sh", "-c", f"read _; kill -9 {self._child.pid}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def pid(self) -> int:
        return self._started().pid

    @property
    def running(self) -> bool:
        if self._child and self._child.poll() is None:
            return True
        self._dismiss_watchdog()
        return False

    def signal(self, number: int) -> None:
        self._started().send_signal(number)

    def freeze(self) -> None:
        self.signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.signal(signal.SIGCONT)

    def wait(self, timeout: float = 120) -> int:
        """Waits for the end, and returns the exit code."""
        code = self._started().wait(timeout)
        self._dismiss_watchdog()
        return code

    def kill(self) -> None:
        """`kill -9`, if it runs."""
        if self.running:
            self.signal(signal.SIGKILL)
            self.wait()

    def stop(self, timeout: float = 60) -> int:
        """Sends SIGTERM and returns the exit code. Past the timeout, kills it."""
        self.signal(signal.SIGTERM)
        self.thaw()
        try:
            return self.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            return self.wait()

    def log(self) -> str:
        return self.log_file.read_text(errors="replace") if self.log_file.exists() else ""

    def log_tail(self, lines: int = 40) -> str:
        return "\n".join(self.log().splitlines()[-lines:])

    def _started(self) -> subprocess.Popen[bytes]:
        if not self._child:
            raise RuntimeError(f"{self.name} was never started")
        return self._child

    def _dismiss_watchdog(self) -> None:
        watchdog, self._watchdog = self._watchdog, None
        if watchdog:
            with watchdog:
                watchdog.kill()
