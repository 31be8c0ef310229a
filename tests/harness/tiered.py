"""A relay that makes a real broker behave as if some of its records were in slow tiered storage."""

import contextlib
import io
import socket
import struct
import time
from collections.abc import Iterator, Mapping

from harness.relay import Relay
from services.process import LOOPBACK

_FETCH = 1
# From here on, a fetch has the layout that `_positions` knows.
_FETCH_VERSION = 15


class TieredStorage(Relay):
    """Reading a partition in `remote` below the given offset, its log's end, takes `seconds`. The topic does not count.

    If it `abandons` reads, as brokers before Kafka 3.8 do, a fetch that will not wait so long gets none of them.
    """

    def __init__(self, broker: str, remote: Mapping[int, int], seconds: float, abandons: bool = True) -> None:
        super().__init__(broker)
        self.remote = remote
        self.seconds = seconds
        self.abandons = abandons
        self.abandoned = 0
        self.last_wait = 0.0

    def pass_on(self, client: socket.socket) -> None:
        """One request at a time, as a broker takes them."""
        ports = (self._upstream[1], self.server_address[1])
        theirs, ours = (LOOPBACK.encode() + struct.pack(">i", port) for port in ports)
        with socket.create_connection(self._upstream) as broker, contextlib.suppress(EOFError):
            while True:
                request = _receive(client)
                if struct.unpack_from(">h", request) == (_FETCH,):
                    self._hold_up(request)
                _send(broker, request)
                # So that clients come back through the relay.
                _send(client, _receive(broker).replace(theirs, ours))

    def _hold_up(self, fetch: bytearray) -> None:
        version, _, client_id_length = struct.unpack_from(">hih", fetch, 2)
        assert version >= _FETCH_VERSION
        body = 11 + client_id_length
        self.last_wait = wait = struct.unpack_from(">i", fetch, body)[0] / 1000
        for partition, at in _positions(fetch, body):
            if struct.unpack_from(">q", fetch, at)[0] >= self.remote.get(partition, 0):
                continue
            if not self.abandons or wait >= self.seconds:
                time.sleep(self.seconds)
                return
            # The broker has nothing there, and says so when the wait is over.
            struct.pack_into(">q", fetch, at, self.remote[partition])
            self.abandoned += 1


def _positions(fetch: bytearray, body: int) -> Iterator[tuple[int, int]]:
    """Each partition's number, and where in the request its offset is. Counts must be under 127."""
    fields = io.BytesIO(fetch)
    fields.seek(body + 21)
    for _ in range(fields.read(1)[0] - 1):
        fields.read(16)
        for _ in range(fields.read(1)[0] - 1):
            at = fields.tell()
            yield struct.unpack_from(">i", fields.read(33))[0], at + 8
        fields.read(1)


def _receive(end: socket.socket) -> bytearray:
    def exactly(size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            if not (more := end.recv(size - len(data))):
                raise EOFError
            data += more
        return data

    return exactly(int.from_bytes(exactly(4)))


def _send(end: socket.socket, message: bytearray) -> None:
    end.sendall(len(message).to_bytes(4) + message)
