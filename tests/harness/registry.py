"""A stand-in for a Confluent schema registry, enough for that vendor's serializers and for Penstock."""

import json
import re
import threading
import uuid
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import unquote, urlsplit

Schema = dict[str, Any]


class Registry(ThreadingHTTPServer):
    """A context manager. `canonical` turns a schema as it is sent into the text that a real registry would serve."""

    def __init__(self, canonical: Callable[[str], str] = str) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.canonical = canonical
        self.is_down = False
        self.fetched: list[str] = []
        self._schemas: list[Schema] = []
        self._subjects: dict[str, list[int]] = {}
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def register(self, subject: str, schema: Schema) -> Schema:
        schema = schema | {"schema": self.canonical(schema["schema"])}
        # As in a real registry, Avro goes without saying.
        if schema.get("schemaType") == "AVRO":
            del schema["schemaType"]
        with self._lock:
            if schema not in self._schemas:
                self._schemas.append(schema)
            number, versions = self._schemas.index(schema) + 1, self._subjects.setdefault(subject, [])
            if number not in versions:
                versions.append(number)
        return self._entry(number) | {"subject": subject, "version": versions.index(number) + 1}

    def find(self, path: str) -> Schema | None:
        self.fetched.append(path)
        number = 0
        if found := re.fullmatch(r"/schemas/ids/(\d+)", path):
            number = int(found[1])
        elif found := re.fullmatch(r"/schemas/guids/([-\w]+)", path):
            number = uuid.UUID(found[1]).int
        elif found := re.fullmatch(r"/subjects/([^/]+)/versions/(\d+)", path):
            number = dict(enumerate(self._subjects.get(unquote(found[1]), []), 1)).get(int(found[2]), 0)
        return self._entry(number) if 0 < number <= len(self._schemas) else None

    def _entry(self, number: int) -> Schema:
        return self._schemas[number - 1] | {"id": number, "guid": str(uuid.UUID(int=number))}


class _Handler(BaseHTTPRequestHandler):
    server: Registry

    def do_GET(self) -> None:
        self._reply(self.server.find(urlsplit(self.path).path))

    def do_POST(self) -> None:
        schema = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if artifact := self.headers["X-Registry-ArtifactId"]:
            self._reply(self._register_artifact(artifact, schema))
            return
        self._reply(self.server.register(unquote(urlsplit(self.path).path.split("/")[2]), schema))

    def _register_artifact(self, artifact: str, body: Schema) -> Schema:
        """Apicurio's own way to register a schema."""
        references = [
            {"name": it["name"], "subject": it["artifactId"], "version": int(it["version"])}
            for it in body.get("references") or []
        ]
        entry = self.server.register(
            artifact, {"schema": body.get("content") or json.dumps(body), "references": references}
        )
        return {"id": artifact, "version": str(entry["version"]), "contentId": entry["id"], "globalId": entry["id"]}

    def _reply(self, answer: Schema | None) -> None:
        body = json.dumps(answer or {"error_code": 40403, "message": "Schema not found"}).encode()
        self.send_response_only(503 if self.server.is_down else 200 if answer else 404)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
