"""The manual's configs, commands and links."""

import json
import re
import shlex
import shutil

import jsonschema
import pytest
import yaml

from harness import REPOSITORY
from harness.tls import Authority
from services import free_port

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def blocks_in(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands_in(page):
    lines = (line for block in blocks_in(REPOSITORY / page, "sh") for line in block.splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("penstock ")]


CONFIGS = [
    pytest.param(text, id=f"{page.name}-{number}")
    for page in PAGES
    for number, text in enumerate(blocks_in(page, "yaml"), 1)
    # That one is for Prometheus.
    if "scrape_configs" not in text
]


def whole_config(example):
    """An example may be some of a config's sections, or some of a pipeline's keys."""
    keys = json.loads(json.dumps(yaml.safe_load(example), default=str))
    pipeline = {"topics": ["events"], "tables": ["events"], "plugin": "json"}
    servers = {"kafka": {"brokers": "localhost:9092"}, "clickhouse": {"url": "http://localhost:8123"}}
    if keys.keys() & {*servers, "pipelines"}:
        return {**servers, "pipelines": {"events": pipeline}, **keys}
    return {**servers, "pipelines": {"events": pipeline | keys}}


@pytest.fixture
def named_files(tmp_path):
    """Those that the examples name."""
    authority = Authority(tmp_path, "authority")
    client = authority.issue("penstock")
    shutil.copy(authority.certificate, tmp_path / "ca.pem")
    shutil.copy(client.certificate, tmp_path / "penstock.pem")
    shutil.copy(client.key, tmp_path / "penstock.key")
    (tmp_path / "protos/shop").mkdir(parents=True)
    for name in ("oauth", "protos/order.proto", "protos/shop/user.proto"):
        (tmp_path / name).write_text("text")


@pytest.mark.usefixtures("named_files")
@pytest.mark.parametrize("example", CONFIGS)
def test_a_config_loads_and_fits_the_schema(penstock, tmp_path, example):
    config = whole_config(example)
    jsonschema.validate(config, json.loads(penstock("schema").stdout))
    # As it is written, if it is whole, so that Penstock reads its anchors and dates itself.
    text = example if config.keys() == yaml.safe_load(example).keys() else yaml.safe_dump(config)
    # The servers that it names are not ours.
    text = re.sub(r"(\w+\.example\.com|ch-\d|localhost)(:\d+)?", lambda _: f"127.0.0.1:{free_port()}", text)
    (tmp_path / "penstock.yaml").write_text(text.replace("/run/secrets", str(tmp_path)))
    secrets = dict.fromkeys(["KAFKA_PASSWORD", "CLICKHOUSE_PASSWORD", "REGISTRY_PASSWORD"], "secret")

    assert ": ok" in penstock("check", "penstock.yaml", "--offline", env=secrets).stdout


def test_every_key_is_described(penstock):
    schema = json.loads(penstock("schema").stdout)
    keys = {key for shape in [schema, *schema["$defs"].values()] for key in shape.get("properties", {})}
    page = (REPOSITORY / "docs/configuration.md").read_text()
    assert len(keys) > 40
    assert {key for key in keys if not re.search(rf"[`. ]{key}[`.:]", page)} == set()


def test_the_commands_take_a_topic_from_nothing_to_a_rewind(rig):
    topic = rig.topic(partitions=2)
    topic.produce_events(10)
    servers = {"KAFKA_BROKERS": rig.kafka.brokers, "CLICKHOUSE_URL": rig.url}
    init, *rest = commands_in("docs/getting-started.md")
    init[init.index("events")] = topic.name
    rig.penstock(*init, "--database", rig.name, "--table", "events", env=servers)
    for command in [*rest, *commands_in("docs/operations.md")]:
        rig.penstock(*command, env=servers)
    rig.assert_exactly_once()


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_its_heading():
    def is_sound(page, link):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        return target.exists() and (not anchor or anchor in anchors_in(target))

    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)]+)", page.read_text())]
    assert links
    assert [f"{page.name}: {link}" for page, link in links if not is_sound(page, link)] == []
