"""Loads a newcomer's own lines, into the table that `penstock init` proposes for them."""

import time
from pathlib import Path

from harness import Rig

_SAMPLE = 100_000


def run(rig: Rig, file: Path) -> bool:
    topic = rig.topic(partitions=3, config={"max.message.bytes": 64 << 20}, name="lines")
    with file.open("rb") as lines:
        topic.produce(line.rstrip(b"\r\n") for line in lines if line.strip())

    servers = {"KAFKA_BROKERS": rig.kafka.brokers, "CLICKHOUSE_URL": rig.url}
    config = rig.folder / "penstock.yaml"
    choices = ["--topic", topic.name, "--database", rig.name, "--table", "lines", "--sample", _SAMPLE]
    proposal = rig.penstock("init", *choices, "--create", "--output", config, env=servers, code=None)
    print(f"\n{proposal.output}")
    if not config.exists():
        return False

    began = time.monotonic()
    loaded = rig.penstock("run", config, "--until-caught-up", env=servers, code=None, timeout=3600)
    print(f"Loaded {rig.count('lines'):,} rows in {time.monotonic() - began:.1f} s.\n")
    print(rig.db.raw("SELECT * FROM lines LIMIT 2 FORMAT Vertical").decode(errors="replace"))
    if rig.db.value("SELECT count() FROM penstock_dead_letters"):
        print(rig.penstock("dead-letters", "list", config, "--limit", 5, env=servers).stdout)
    audit = rig.penstock("audit", config, env=servers, code=None, timeout=3600)
    print(audit.output if loaded.code == 0 else loaded.output)
    return loaded.code == audit.code == 0
