"""A TCP balancer. It is a process of its own, so it can be killed or frozen, and a busy test does not slow it."""

import socket
import sys
from collections.abc import Sequence
from pathlib import Path

from services.process import LOOPBACK, free_port
from services.server import Server


class Balancer(Server):
    """Gives each connection to the next of these loopback ports that accepts it. With one port it is a relay."""

    def __init__(self, home: Path, ports: Sequence[int]) -> None:
        super().__init__("balancer", home)
        self.ports = ports
        self.port = free_port()
        self.url = f"http://{LOOPBACK}:{self.port}"

    def launch(self) -> None:
        program = Path(__file__).with_name("balancer_main.py")
        self.spawn([sys.executable, "-IS", program, *map(str, [self.port, *self.ports])])

    def _answers(self) -> bool:
        socket.create_connection((LOOPBACK, self.port), timeout=2).close()
        return True
