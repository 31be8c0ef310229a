"""What Penstock asks about a group without joining it: its offsets, and whether it has members."""

import pytest
from confluent_kafka import admin

from harness import wait_until
from services import Stack


@pytest.fixture(scope="module")
def broker():
    """Its `guarded` listener is subject to ACLs."""
    with Stack() as stack:
        broker = stack.add_kafka()
        broker.guarded = broker.add_listener("GUARDED", "SASL_PLAINTEXT")
        broker.properties |= {
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.guarded.plain.sasl.jaas.config": (
                'org.apache.kafka.common.security.plain.PlainLoginModule required user_loader="secret";'
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        }
        stack.start()
        yield broker


@pytest.fixture
def rig(make_rig, broker):
    """Its user has the least ACLs."""
    rig = make_rig(kafka=broker)
    rig.topic(partitions=2).produce_events(100)
    rig.table()
    allow(rig, "READ", "TOPIC", rig.topics[0].name)
    allow(rig, "READ", "GROUP", rig.group)
    return rig


def allow(rig, operation, kind, name):
    binding = admin.AclBinding(kind, name, "LITERAL", "User:loader", "*", operation, "ALLOW")
    rig.kafka.admin.create_acls([binding])[binding].result()
    found = admin.AclBindingFilter(kind, name, "LITERAL", None, None, "ANY", "ANY")
    wait_until(lambda: rig.kafka.admin.describe_acls(found).result(), "the ACL to apply")


def as_loader(broker, protocol="classic"):
    login = {"sasl.mechanism": "PLAIN", "sasl.username": "loader", "sasl.password": "secret"}
    options = {"security.protocol": "sasl_plaintext", "group.protocol": protocol, **login}
    return {"brokers": broker.guarded, "options": options}


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_members_are_seen_and_an_empty_groups_offsets_are_set(rig, broker, protocol):
    config = rig.config(kafka=as_loader(broker, protocol), delivery="at-least-once")
    rewind = ("rewind", config, "--to", "earliest", "--yes")
    assert rig.status(config)["state"] == "stopped"

    host = rig.host(config)
    rig.wait_until_settled()
    assert rig.status(config)["state"] == "running"
    assert "stop the pipeline's hosts first" in rig.penstock(*rewind, code=1).stderr

    host.stop()
    wait_until(lambda: rig.status(config)["state"] == "stopped", "the group to be empty")
    rig.penstock(*rewind)
    assert rig.topics[0].group_offsets(rig.group) == {0: 0, 1: 0}


def test_a_group_that_an_acl_hides_is_not_taken_for_an_empty_one(rig, broker):
    other = f"{rig.name}.other"
    rig.topics[0].set_group_offsets(other, {0: 40, 1: 45})
    config = rig.config(kafka=as_loader(broker), start={"group": other})
    assert f"group `{other}`: Kafka's ACLs deny it" in rig.load(config, code=78).stderr

    allow(rig, "DESCRIBE", "GROUP", other)
    rig.load(config)
    assert rig.db.sql("SELECT _partition, min(_offset) FROM events GROUP BY 1 ORDER BY 1") == [(0, 40), (1, 45)]
