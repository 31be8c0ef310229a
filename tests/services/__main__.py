"""`up` leaves the servers running and prints their addresses for a shell to `eval`. `down` ends them."""

import argparse
import fcntl
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

from services.install import CACHE, SetupError
from services.stack import servers

# The supervisor holds a lock on its pid file, so a stale file never leads to a signal for some other process.
_PID_FILE = CACHE / "up.pid"
_EXPORTS = CACHE / "up.env"
_LOG = CACHE / "up.log"
_STOP_SECONDS = 60


def _supervisor_runs() -> bool:
    with _PID_FILE.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def supervise() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with _PID_FILE.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.truncate(0)
        print(os.getpid(), file=file, flush=True)
        try:
            with servers() as addresses:
                draft = _EXPORTS.with_suffix(".new")
                draft.write_text("".join(f"export {name}={shlex.quote(value)}\n" for name, value in addresses.items()))
                draft.replace(_EXPORTS)
                signal.pause()
        finally:
            _EXPORTS.unlink(missing_ok=True)


def up() -> None:
    if not _supervisor_runs():
        _EXPORTS.unlink(missing_ok=True)
        print("starting Kafka, ZooKeeper and ClickHouse; `./dev down` stops them", file=sys.stderr)
        with _LOG.open("w") as log:
            command = [sys.executable, "-m", "services", "supervise"]
            folder = Path(__file__).parent.parent
            supervisor = subprocess.Popen(
                command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        while not _EXPORTS.exists() and supervisor.poll() is None:
            time.sleep(0.2)
    if not _EXPORTS.exists():
        raise SetupError(f"the servers are not up:\n{_LOG.read_text()}")
    print(_EXPORTS.read_text(), end="")


def down() -> None:
    if not _supervisor_runs():
        print("no servers are up", file=sys.stderr)
        return
    os.kill(int(_PID_FILE.read_text()), signal.SIGTERM)
    deadline = time.monotonic() + _STOP_SECONDS
    while _supervisor_runs():
        if time.monotonic() > deadline:
            raise SetupError(f"the servers did not stop in {_STOP_SECONDS} s; see {_LOG}")
        time.sleep(0.1)
    print("unset KAFKA_BROKERS CLICKHOUSE_URL")


if __name__ == "__main__":
    commands = {command.__name__: command for command in (up, down, supervise)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    CACHE.mkdir(parents=True, exist_ok=True)
    try:
        commands[parser.parse_args().command]()
    except SetupError as error:
        sys.exit(f"error: {error}")
