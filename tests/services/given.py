"""Servers that the environment names."""

import contextlib
import json
import os
import socket
from urllib.parse import urlsplit

from services.install import CACHE, SetupError

VARIABLES = ("KAFKA_BROKERS", "CLICKHOUSE_URL")
# What `./dev up` last started. A shell may still hold these addresses after `./dev down`.
LAST_UP = CACHE / "up.json"


def given_addresses() -> dict[str, str]:
    """Those of the variables that are set. Refuses one that names no live server, unless `./dev up` set it."""
    ours = json.loads(LAST_UP.read_text()) if LAST_UP.exists() else {}
    given = {}
    for name in VARIABLES:
        if not (value := os.environ.get(name)):
            continue
        if any(map(_listens, value.split(",") if name == "KAFKA_BROKERS" else [value])):
            given[name] = value
        elif value != ours.get(name):
            raise SetupError(f"nothing answers at the address in {name}; unset it to have a server started")
    return given


def _listens(address: str) -> bool:
    with contextlib.suppress(OSError, ValueError):
        parts = urlsplit(address if "://" in address else f"//{address.strip()}")
        port = parts.port or {"http": 80, "https": 443}.get(parts.scheme, 9092)
        socket.create_connection((parts.hostname, port), timeout=10).close()
        return True
    return False
