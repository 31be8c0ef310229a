"""Reaches for the outside world through Python's own library."""

import os
import random
import socket
import time
import uuid

from penstock import Output, Record


def transform(record: Record, out: Output) -> None:
    match record.json():
        case "fickle":
            said = f"{random.random()} {uuid.uuid4()} {time.time_ns()} {hash('a')} {set('abcdefgh')} {id(object())}"
        case "sleep":
            before = time.time()
            time.sleep(3600)
            said = str(round(time.time() - before))
        case "file":
            said = str(os.listdir("."))
        case "socket":
            said = str(socket.socket())
        case "eat":
            said = str(len([bytes(1 << 20) for _ in range(4096)]))
        case "loop":
            while True:
                pass
        case _:
            os.write(2, b"last words\n")
            os.abort()
    out.emit({"said": said})
