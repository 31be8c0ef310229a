"""What the tests of `avro`, `protobuf` and `debezium` share."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient, topic_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from harness import Record
from harness.registry import Registry
from harness.rig import Rig

SERIALIZER_OPTIONS: dict[str, Any] = {"subject.name.strategy": topic_subject_name_strategy}


def framing(serializer: Callable[[Any, SerializationContext], bytes | None]) -> Callable[[Any], Record]:
    """Makes a record of a value, with any headers that the serializer adds."""

    def record(value: Any) -> Record:
        headers: list[tuple[str, str | bytes | None]] = []
        return Record(serializer(value, SerializationContext("topic", MessageField.VALUE, headers)), headers=headers)

    return record


def avro_writer(
    registry: Registry, schema: object, references: Sequence[SchemaReference] = (), **options: object
) -> Callable[[Any], Record]:
    client = SchemaRegistryClient({"url": registry.url})
    parsed = Schema(json.dumps(schema), "AVRO", list(references))
    return framing(AvroSerializer(client, parsed, conf=SERIALIZER_OPTIONS | options))


def avro_record(name: str, /, **fields: object) -> dict[str, Any]:
    return {"type": "record", "name": name, "fields": [{"name": key, "type": ty} for key, ty in fields.items()]}


def load(
    rig: Rig, registry: Registry | None, plugin: str, columns: str, records: Iterable[Any], **keys: Any
) -> list[dict[str, Any]]:
    """The rows of a new table, in order of offset."""
    rig.table(f"{columns}, _offset Int64")
    rig.topic().produce(records)
    rig.load(rig.config(plugin=plugin, schema_registry=registry and {"url": registry.url}, **keys))
    return rig.db.dicts("SELECT * EXCEPT _offset FROM events ORDER BY _offset")


def assert_reasons(rig: Rig, expected: Mapping[int, str]) -> None:
    """The dead letters are at just these offsets, and their reasons hold these texts."""
    found = {letter["offset"]: letter["reason"] for letter in rig.dead_letters()}
    assert found.keys() == expected.keys(), found
    for offset, part in expected.items():
        assert part in found[offset], found[offset]


def init_and_load(rig: Rig, registry: Registry | None, records: Iterable[Any]) -> tuple[str, dict[str, str]]:
    """Loads the table `t` as `penstock init` proposes. Returns the format's name and the columns' types."""
    topic = rig.topic()
    topic.produce(records)
    env = {"KAFKA_BROKERS": rig.kafka.brokers, "CLICKHOUSE_URL": rig.url}
    options = ["--database", rig.name, "--topic", topic.name, "--table", "t", "--create", "-o", "p.yaml", "--json"]
    if registry:
        assert "add --registry" in rig.penstock("init", *options, env=env, code=2).stderr
        options += ["--registry", registry.url]
    proposal = json.loads(rig.penstock("init", *options, env=env).stdout)
    assert proposal["rejected"] == 0, proposal
    rig.penstock("run", "p.yaml", "--until-caught-up")
    types = rig.db.sql("SELECT name, type FROM system.columns WHERE database = currentDatabase() AND table = 't'")
    return proposal["format"], {name: ty for name, ty in types if name not in ("_topic", "_partition", "_offset")}
