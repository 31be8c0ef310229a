"""`up` leaves the servers running and prints their addresses for a shell to `eval`. `down` ends them."""

import argparse
import fcntl
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

from services.given import LAST_UP, VARIABLES, given_addresses
from services.install import CACHE, SetupError
from services.stack import servers

# The supervisor holds a lock on its pid file, so a stale file never leads to a signal for some other process.
_PID_FILE = CACHE / "up.pid"
_READY = CACHE / "up.ready"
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
        given = given_addresses()
        with servers() as addresses:
            draft = LAST_UP.with_suffix(".new")
            draft.write_text(json.dumps({name: value for name, value in addresses.items() if name not in given}))
            draft.replace(LAST_UP)
            _READY.touch()
            signal.pause()


def _start_supervisor() -> None:
    print("starting the servers; `./dev down` stops them", file=sys.stderr)
    _READY.unlink(missing_ok=True)
    with _LOG.open("w") as log:
        command = [sys.executable, "-m", "services", "supervise"]
        folder = Path(__file__).parent.parent
        supervisor = subprocess.Popen(
            command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
    try:
        while not _READY.exists():
            if supervisor.poll() is not None:
                raise SetupError(f"the servers did not start:\n{_LOG.read_text()}")
            time.sleep(0.2)
    except KeyboardInterrupt:
        supervisor.terminate()
        raise


def up() -> None:
    addresses = given_addresses()
    if len(addresses) < len(VARIABLES):
        with (CACHE / ".up.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not _supervisor_runs():
                _start_supervisor()
        addresses = (json.loads(LAST_UP.read_text()) if _READY.exists() else {}) | addresses
    for name in VARIABLES:
        if name not in addresses:
            raise SetupError(f"the servers that are up have none for {name}; set it, or run `./dev down` first")
    for name in VARIABLES:
        print(f"export {name}={shlex.quote(addresses[name])}")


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
    print("the servers are stopped", file=sys.stderr)


if __name__ == "__main__":
    commands = {command.__name__: command for command in (up, down, supervise)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    CACHE.mkdir(parents=True, exist_ok=True)
    try:
        commands[parser.parse_args().command]()
    except SetupError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
