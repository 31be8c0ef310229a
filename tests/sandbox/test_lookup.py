"""A plugin's lookups: files, zones, and a stand-in for a schema registry."""

import base64
import json
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness import wait_until
from plugins import hostile, install

SCHEMA = '{"schema":"first"}'
NOT_FOUND = (404, '{"error_code":40403,"message":"Schema not found"}')


class ScriptedRegistry(ThreadingHTTPServer):
    """Gives every request the same reply, or hangs up if that is None."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.reply = (200, SCHEMA)
        self.delay = 0
        self.requests = []


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        time.sleep(self.server.delay)
        if reply := self.server.reply:
            self.send_response_only(reply[0])
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(reply[1].encode())


@pytest.fixture
def registry():
    with ScriptedRegistry() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def look_up(tmp_path, penstock, registry):
    """Returns the answers and the reasons, or the error if an exit code is given."""
    install(tmp_path / "plugin.wasm", hostile())
    (tmp_path / "table.sql").write_text("CREATE TABLE events (said String)")
    (tmp_path / "rates.csv").write_text("EUR,1")

    def look_up(*names, code=0, **options):
        pipeline = {"topics": ["t"], "tables": ["events"], "plugin": "plugin.wasm", "files": {"rates": "rates.csv"}}
        config = {
            "kafka": {"brokers": registry.address},
            "clickhouse": {"url": f"http://{registry.address}"},
            "schema_registry": {"url": f"http://{registry.address}/api/"} | options,
            "pipelines": {"events": pipeline},
        }
        (tmp_path / "penstock.yaml").write_text(json.dumps(config))
        arguments = ["--from", "penstock.yaml", "--table", "table.sql", "--sample", "-", "--time", "300ms", "--json"]
        result = penstock("plugin", "test", *arguments, stdin="\n".join(f"lookup {name}" for name in names), code=code)
        if code:
            return result.stderr
        report = json.loads(result.stdout)
        return [row["row"]["said"] for row in report["rows"]], [entry["reason"] for entry in report["rejections"]]

    return look_up


def test_only_named_files_and_real_zones_are_found(look_up):
    (rates, zone), reasons = look_up("file:rates", "zone:Europe/Berlin", "file:table.sql", "zone:../table.sql", "rates")
    assert (rates, zone[:4]) == ("EUR,1", "TZif")
    assert reasons[:2] == ["the pipeline's `files` has no entry `table.sql`", "there is no time zone `../table.sql`"]
    assert "a name starts with" in reasons[2]


@pytest.mark.parametrize(
    ("options", "header"),
    [
        ({}, None),
        ({"user": "ann", "password": "p:w"}, "Basic " + base64.b64encode(b"ann:p:w").decode()),
        ({"token": "abc"}, "Bearer abc"),
    ],
)
def test_a_schema_is_fetched_once_with_the_credentials(look_up, registry, options, header):
    assert look_up("registry:schemas/ids/7", "registry:/schemas/ids/7", **options) == ([SCHEMA, SCHEMA], [])
    assert registry.requests == [("/api/schemas/ids/7", header)]


def test_waiting_for_the_registry_does_not_count_against_the_time_limit(look_up, registry):
    registry.delay = 1
    assert look_up("registry:schemas/ids/7") == ([SCHEMA], [])


def test_a_plugin_can_ask_the_registry_for_nothing_but_schemas(look_up, registry):
    paths = ["config", "schemas/ids/1/../../../config", f"//{registry.address}/schemas/ids/1", "schemas/ids/-5"]
    answers, reasons = look_up(*(f"registry:{path}" for path in paths))
    assert (answers, len(reasons), registry.requests) == ([], len(paths), [])


def test_a_schema_that_the_registry_does_not_know_rejects_the_record(look_up, registry):
    registry.reply = NOT_FOUND
    assert look_up("registry:schemas/ids/7") == ([], ["the schema registry has no schemas/ids/7"])


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (None, "cannot be reached"),
        ((503, ""), "503"),
        ((429, ""), "429"),
        ((401, '{"error_code":40101}'), "credentials"),
        ((404, '{"error_code":404,"message":"HTTP 404 Not Found"}'), "check `schema_registry.url`"),
        ((200, "<html>Sign in</html>"), "check `schema_registry.url`"),
        ((302, ""), "302"),
    ],
)
def test_any_other_failure_is_an_outage_and_blames_no_record(look_up, registry, reply, message):
    registry.reply = reply
    error = look_up("registry:schemas/ids/7", code=1, token="hunter2")
    assert message in error
    assert "hunter2" not in error
    assert len(registry.requests) == 1


def test_a_private_ca_is_trusted_only_when_named(look_up, registry, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=registry -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    registry.socket = context.wrap_socket(registry.socket, server_side=True)
    url = f"https://{registry.address}"
    assert "certificate" in look_up("registry:schemas/ids/7", url=url, code=1)
    assert look_up("registry:schemas/ids/7", url=url, tls={"ca": str(certificate)}) == ([SCHEMA], [])


def test_a_host_waits_out_an_outage_and_a_replay_needs_no_registry(rig, registry):
    topic, proxy = rig.topic(), rig.proxy()
    rig.table("said String, _partition Int32, _offset Int64")
    topic.produce(["lookup registry:subjects/a/versions/latest"] * 3)
    plugin = install(rig.folder / "plugin.wasm", hostile())
    config = rig.config(via=proxy, plugin=plugin, schema_registry={"url": f"http://{registry.address}"})
    registry.reply = (503, "")
    insert = proxy.hold("insert")
    host = rig.host(config)
    wait_until(lambda: len(registry.requests) >= 2, "the host to ask again")
    assert proxy.requests("prepare") == []
    registry.reply = (200, SCHEMA)
    insert.wait()
    host.kill()
    insert.discard()

    registry.reply = None
    rig.load(config)
    assert rig.db.column("SELECT said FROM events") == [SCHEMA] * 3
    rig.assert_exactly_once()
