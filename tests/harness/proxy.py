"""An HTTP proxy in front of ClickHouse that injects faults at chosen protocol steps."""

import collections
import contextlib
import functools
import http.client
import re
import socketserver
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from typing import Literal
from urllib.parse import parse_qsl, urlencode, urlsplit

import pyarrow

from harness.clickhouse import connect
from harness.waiting import PATIENCE, wait_until
from services.process import LOOPBACK

# When a fault strikes: before ClickHouse has the request, when it has half the body, or after it has answered.
Moment = Literal["request", "body", "reply"]
Headers = Sequence[tuple[str, str]]

_HOP_HEADERS = {"connection", "keep-alive", "transfer-encoding", "content-length", "host"}
_INSERT = re.compile(rb"INSERT .*? FORMAT \w+\n", re.DOTALL)
_CHECKSUM_BYTES = 16
# The codec, the size of the frame from here on, and the size of its content.
_FRAME_HEADER = struct.Struct("<BII")
_CODECS = {0x82: "lz4_raw", 0x90: "zstd"}


def _decompress(body: bytes) -> Iterator[bytes]:
    """The frames of ClickHouse's own compressed format."""
    end = 0
    while (start := end + _CHECKSUM_BYTES) < len(body):
        codec, size, plain_size = _FRAME_HEADER.unpack_from(body, start)
        end = start + size
        yield pyarrow.decompress(body[start + _FRAME_HEADER.size : end], plain_size, _CODECS[codec], asbytes=True)


@dataclass
class Request:
    params: dict[str, str]
    body: bytes
    # ClickHouse's answer, once it has come.
    status: int | None = None
    reply: bytes = b""
    reply_headers: Headers = ()

    @property
    def step(self) -> str:
        return self.params.get("log_comment", "").removeprefix("penstock:")

    @property
    def sql(self) -> str:
        return self.params.get("query") or self._plain[: self._data_start].decode(errors="replace").rstrip()

    @property
    def data(self) -> bytes:
        """An insert's rows, uncompressed. `body` has the statement too, which differs for each sending."""
        return self._plain[self._data_start :]

    @functools.cached_property
    def _plain(self) -> bytes:
        return b"".join(_decompress(self.body)) if self.params.get("decompress") == "1" else self.body

    @functools.cached_property
    def _data_start(self) -> int:
        if self.params.get("query"):
            return 0
        statement = _INSERT.match(self._plain)
        return statement.end() if statement else len(self._plain)

    def is_step(self, step: str) -> bool:
        """`*` is any step. `settle+prepare` also counts as `settle` and as `prepare`."""
        return step in ("*", self.step, *self.step.split("+"))


Filter = Callable[[Request], bool]


class Fault:
    """Strikes matching requests: lets `skip` of them by, then takes `times`, or all until released if that is None."""

    def __init__(self, step: str, at: Moment, skip: int, times: int | None, where: Filter | None) -> None:
        self.at = at
        self.struck: list[Request] = []
        self.seconds: float | None = 0
        self.drops = False
        self.answer: tuple[int, Headers, bytes] | None = None
        self._step, self._skip, self._times, self._where = step, skip, times, where
        self._released = threading.Event()

    def wait(self, count: int = 1, timeout: float = PATIENCE) -> Request:
        """Waits until it has struck that often, and returns the last of those requests."""
        return wait_until(lambda: self.struck[count - 1 :], f"a fault at {self._step} to strike", timeout)[0]

    def release(self) -> None:
        """Ends the fault. What it holds goes on, even if its sender has died."""
        self._released.set()

    def discard(self) -> None:
        """Ends the fault. What it holds is lost."""
        self.drops = True
        self.release()

    def takes(self, request: Request) -> bool:
        if self._released.is_set() or self._times == 0:
            return False
        if not request.is_step(self._step) or (self._where and not self._where(request)):
            return False
        if self._skip:
            self._skip -= 1
            return False
        if self._times:
            self._times -= 1
        return True

    def strike(self, request: Request) -> None:
        self.struck.append(request)
        self._released.wait(self.seconds)
        if self.drops:
            raise ConnectionAbortedError


class Proxy(socketserver.ThreadingTCPServer):
    """Steps are the values of `log_comment=penstock:STEP`: claim, prepare, insert, settle, ticket, read, and so on."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, upstream: str, remember: int = 10_000) -> None:
        super().__init__((LOOPBACK, 0), _Handler)
        self.upstream = upstream
        login, at, _ = urlsplit(upstream).netloc.rpartition("@")
        self.url = f"http://{login}{at}{LOOPBACK}:{self.server_address[1]}"
        # Changes the parameters of each URL on its way to the server.
        self.rewrite: Callable[[dict[str, str]], dict[str, str]] | None = None
        self._history: collections.deque[Request] = collections.deque(maxlen=remember)
        self._faults: list[Fault] = []
        self._lock = threading.RLock()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def hold(
        self, step: str, at: Moment = "request", skip: int = 0, times: int | None = 1, where: Filter | None = None
    ) -> Fault:
        """Stalls until the fault's `release` or `discard`."""
        return self.delay(step, None, at, skip, times, where)

    def delay(
        self,
        step: str,
        seconds: float | None,
        at: Moment = "request",
        skip: int = 0,
        times: int | None = 1,
        where: Filter | None = None,
    ) -> Fault:
        fault = Fault(step, at, skip, times, where)
        fault.seconds = seconds
        return self._arm(fault)

    def drop(
        self, step: str, at: Moment = "request", skip: int = 0, times: int | None = 1, where: Filter | None = None
    ) -> Fault:
        """Cuts the connection. `drop("*", times=None)` is an outage."""
        fault = Fault(step, at, skip, times, where)
        fault.drops = True
        return self._arm(fault)

    def refuse(
        self, step: str, code: int, text: str, skip: int = 0, times: int | None = 1, where: Filter | None = None
    ) -> Fault:
        """Answers with a ClickHouse error, without asking the server."""
        body = f"Code: {code}. DB::Exception: {text}\n".encode()
        return self.answer(step, 500, body, [("X-ClickHouse-Exception-Code", str(code))], skip, times, where)

    def answer(
        self,
        step: str,
        status: int,
        body: bytes,
        headers: Headers = (),
        skip: int = 0,
        times: int | None = 1,
        where: Filter | None = None,
    ) -> Fault:
        """Answers in the server's place, as a gateway or a cache does."""
        fault = Fault(step, "request", skip, times, where)
        fault.answer = (status, headers, body)
        return self._arm(fault)

    def requests(self, step: str = "*") -> list[Request]:
        with self._lock:
            return [request for request in self._history if request.is_step(step)]

    def close(self) -> None:
        for fault in self._faults:
            fault.discard()
        self.shutdown()
        self.server_close()

    def admit(self, request: Request) -> Fault | None:
        with self._lock:
            self._history.append(request)
            return next((fault for fault in self._faults if fault.takes(request)), None)

    def _arm(self, fault: Fault) -> Fault:
        with self._lock:
            self._faults.append(fault)
        return fault


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def handle(self) -> None:
        # Whatever breaks on either side, the other side sees its connection close.
        with contextlib.suppress(OSError, http.client.HTTPException):
            super().handle()

    def do_POST(self) -> None:
        request = Request(dict(parse_qsl(urlsplit(self.path).query, keep_blank_values=True)), self._read_body())
        fault = self.server.admit(request)

        def reach(moment: Moment) -> None:
            if fault and fault.at == moment:
                fault.strike(request)

        reach("request")
        if fault and fault.answer:
            self._reply(*fault.answer)
            return
        if rewrite := self.server.rewrite:
            self.path = f"{urlsplit(self.path).path}?{urlencode(rewrite(request.params))}"
        with contextlib.closing(connect(self.server.upstream)) as upstream:
            self._forward(upstream, request.body, lambda: reach("body"))
            response = upstream.getresponse()
            request.reply, request.reply_headers = response.read(), response.getheaders()
            request.status = response.status
        reach("reply")
        self._reply(response.status, request.reply_headers, request.reply)

    do_GET = do_POST

    def _read_body(self) -> bytes:
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self._read_exactly(int(self.headers.get("Content-Length", 0)))
        chunks: list[bytes] = []
        while not chunks or chunks[-1]:
            if not (size := self.rfile.readline().strip()):
                raise ConnectionAbortedError
            chunks.append(self._read_exactly(int(size, 16) + 2)[:-2])
        return b"".join(chunks)

    def _read_exactly(self, size: int) -> bytes:
        data = self.rfile.read(size)
        if len(data) < size:
            raise ConnectionAbortedError
        return data

    def _forward(self, upstream: http.client.HTTPConnection, body: bytes, halfway: Callable[[], None]) -> None:
        upstream.putrequest(self.command, self.path, skip_accept_encoding=True)
        for name, value in self.headers.items():
            if name.lower() not in _HOP_HEADERS:
                upstream.putheader(name, value)
        # The sender's framing is kept, as it decides what the server makes of a cut.
        if self.headers.get("Transfer-Encoding") == "chunked":
            upstream.putheader("Transfer-Encoding", "chunked")
            body = (b"%x\r\n%s\r\n" % (len(body), body) if body else b"") + b"0\r\n\r\n"
        else:
            upstream.putheader("Content-Length", str(len(body)))
        upstream.endheaders()
        half = len(body) // 2
        # A server that refuses early may stop reading; its answer is still to be passed on.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            upstream.send(body[:half])
            halfway()
            upstream.send(body[half:])

    def _reply(self, status: int, headers: Headers, body: bytes) -> None:
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in _HOP_HEADERS:
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass
