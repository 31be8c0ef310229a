"""A ClickHouse replica from chdb-core, for machines with no `clickhouse` program. Takes DATA_FOLDER and HTTP_PORT.

The package has all of ClickHouse's replication code, but as clickhouse-local it skips the steps with which a server
switches that on. This takes those steps in its own memory, and changes no file of the package. Replication, quorums,
deduplication in Keeper, ON CLUSTER and Replicated databases are then ClickHouse's own code.

config.xml must have two `listen_host`s. The second serves parts to other replicas, on the HTTP port.
"""

import ctypes
import hashlib
import os
import runpy
import socket
import struct
import sys
import threading
import time
import uuid
from pathlib import Path

_CLIENT_HOST, _PARTS_HOST = "127.0.0.1", "127.0.0.2"

# The addresses fit this one build. Each was found from the error text that it, or its caller, throws.
_BUILD = "chdb-core 26.11.1 for Linux on x86-64"
_LIBRARY_BYTES, _CODE_DIGEST = 562_669_769, "bab2c5a6f7a23a31"
_GET_INTERSERVER_ADDRESS, _GET_INTERSERVER_SCHEME, _GET_INTERSERVER_CREDENTIALS = 0x156D8E80, 0x156D9000, 0x156D8E00
_JUMP_TO_QUERY_HANDLER, _QUERY_HANDLER, _INTERSERVER_HANDLER = 0x19072489, 0x190727B1, 0x1907251C
_SERVER_UUID, _GLOBAL_CONTEXT, _DDL_WORKER_IN_CONTEXT = 0x22857BD0, 0x22861400, 0xEB0
_MAY_REPLICATE_DDL, _NEW_DDL_WORKER, _START_DDL_WORKER = 0x15840D00, 0x157F5B80, 0x157F7B80
_GET_CREATE_TABLES_POOL, _GET_DROP_TABLES_POOL = 0xEFEC6C0, 0xEFEC880
_SPARE_CODE = _GET_INTERSERVER_ADDRESS + 0x20

_JMP, _JE = b"\xe9", b"\x0f\x84"
_word = ctypes.c_uint64.from_address
_kept: list[object] = []


def _library_address() -> int:
    mapped = [line.split(maxsplit=5) for line in Path("/proc/self/maps").read_text().splitlines()]
    ours = [(int(fields[0].split("-")[0], 16), fields[-1]) for fields in mapped if fields[-1].endswith("_chdb.abi3.so")]
    address, path = min(ours)
    with open(path, "rb") as library:
        library.seek(_GET_INTERSERVER_CREDENTIALS)
        digest = hashlib.sha256(library.read(1 << 21)).hexdigest()
    if os.path.getsize(path) != _LIBRARY_BYTES or not digest.startswith(_CODE_DIGEST):
        sys.exit(f"replicas need a `clickhouse` program on the PATH, or {_BUILD}")
    return address


def _keep(value: bytes) -> int:
    """The address of a copy that is never freed."""
    _kept.append(buffer := ctypes.create_string_buffer(value, len(value)))
    return ctypes.addressof(buffer)


def _string(text: str) -> bytes:
    """A short std::string, in libc++'s alternate layout."""
    return text.encode().ljust(23, b"\0") + bytes([len(text)])


def _jump(opcode: bytes, at: int, to: int) -> bytes:
    return opcode + struct.pack("<i", to - at - len(opcode) - 4)


def _returning(value: bytes) -> bytes:
    """mov rax, rdi; mov rsi, value; mov ecx, length; rep movsb; ret"""
    return struct.pack("<5sQcI3s", b"\x48\x89\xf8\x48\xbe", _keep(value), b"\xb9", len(value), b"\xf3\xa4\xc3")


def _new_code(port: int) -> dict[int, bytes]:
    nobody = _keep(_string("") * 2)
    credentials = _keep(_string("") * 2 + struct.pack("<QQQ", nobody, nobody + 48, nobody + 48))
    # Counts the HTTP listeners, to give the second the interserver handler: mov rax, count; inc [rax]; test [rax], 1
    choice = b"\x48\xb8" + struct.pack("<Q", _keep(bytes(8))) + b"\xfe\x00\xf6\x00\x01"
    choice += _jump(_JE, _SPARE_CODE + len(choice), _INTERSERVER_HANDLER)
    choice += _jump(_JMP, _SPARE_CODE + len(choice), _QUERY_HANDLER)
    return {
        _GET_INTERSERVER_ADDRESS: _returning(_string(_PARTS_HOST) + struct.pack("<H", port)),
        _GET_INTERSERVER_SCHEME: _returning(_string("http")),
        # mov rax, credentials; xor edx, edx; ret
        _GET_INTERSERVER_CREDENTIALS: b"\x48\xb8" + struct.pack("<Q", credentials) + b"\x31\xd2\xc3",
        _SPARE_CODE: choice,
        _JUMP_TO_QUERY_HANDLER: _jump(_JE, _JUMP_TO_QUERY_HANDLER, _SPARE_CODE),
        # mov al, 1; ret
        _MAY_REPLICATE_DDL: b"\xb0\x01\xc3",
        _GET_CREATE_TABLES_POOL: _jump(_JMP, _GET_CREATE_TABLES_POOL, _GET_DROP_TABLES_POOL),
    }


def _server_uuid(data: Path) -> bytes:
    """Lasts as long as the data, as a server's does. Servers with one UUID end each other's Keeper sessions."""
    file = data / "uuid"
    if not file.exists():
        data.mkdir(exist_ok=True)
        draft = file.with_suffix(".new")
        draft.write_text(str(uuid.uuid4()))
        draft.replace(file)
    return uuid.UUID(file.read_text()).bytes


def _start_ddl_worker(base: int, port: int, data: Path) -> None:
    while True:
        with socket.socket() as trial:
            if trial.connect_ex((_CLIENT_HOST, port)) == 0:
                break
        time.sleep(0.02)
    context, owners = _word(base + _GLOBAL_CONTEXT).value, _word(base + _GLOBAL_CONTEXT + 8).value
    # The constructor gives up a reference, and this count is not changed atomically.
    _word(owners + 8).value += 1 << 20
    worker = _keep(bytes(8192))
    texts = ("/ddl/queue", "/ddl/replicas", "", "default", "DDLWorker")
    queue, replicas, prefix, keeper, log = (_keep(_string(text)) for text in texts)
    construct = ctypes.CFUNCTYPE(None, *[ctypes.c_uint64] * 12)(base + _NEW_DDL_WORKER)
    construct(worker, 1, queue, replicas, context, owners, 0, prefix, keeper, log, 0, 0)
    ctypes.CFUNCTYPE(None, ctypes.c_uint64)(base + _START_DDL_WORKER)(worker)
    _word(_word(context).value + _DDL_WORKER_IN_CONTEXT).value = worker
    (data / "ddl_worker_runs").touch()


def main(data: Path, port: int) -> str:
    # `python -I` keeps this folder off the import path.
    single = runpy.run_path(str(Path(__file__).with_name("chdb_main.py")))
    engine, base = single["load_engine"](), _library_address()
    for at, code in _new_code(port).items():
        if ctypes.CDLL(None).mprotect(ctypes.c_void_p((base + at) & ~4095), 8192, 7):
            return "cannot make the engine's code writable"
        ctypes.memmove(base + at, code, len(code))
    ctypes.memmove(base + _SERVER_UUID, _server_uuid(data), 16)
    threading.Thread(target=_start_ddl_worker, args=(base, port, data), daemon=True).start()
    return str(engine.query(single["LISTEN_FOR_EVER"], "TSV", path=str(data)).error_message())


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), int(sys.argv[2])))
