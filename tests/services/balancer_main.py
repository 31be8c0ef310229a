"""The balancer's process. Takes the port to listen on, then those to pass connections to."""

import contextlib
import itertools
import socket
import sys
import threading

_LOOPBACK = "127.0.0.1"


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            sink.sendall(data)
    # Also ends the copy in the other direction.
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def _serve(client: socket.socket, ports: list[int]) -> None:
    with client:
        for port in ports:
            with socket.socket() as server:
                if server.connect_ex((_LOOPBACK, port)) == 0:
                    replies = threading.Thread(target=_copy, args=(server, client))
                    replies.start()
                    _copy(client, server)
                    replies.join()
                    return


def main(port: int, *ports: int) -> None:
    with socket.create_server((_LOOPBACK, port), backlog=256) as listener:
        for first in itertools.cycle(range(len(ports))):
            client, _ = listener.accept()
            threading.Thread(target=_serve, args=(client, [*ports[first:], *ports[:first]])).start()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
