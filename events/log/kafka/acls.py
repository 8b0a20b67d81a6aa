"""The ACLs that Rota needs, and a check of them that changes nothing."""

import shlex
from collections.abc import Iterator

from kafka import errors
from kafka.admin import ACLOperation
from kafka.protocol.consumer import HeartbeatRequest
from kafka.protocol.metadata import MetadataRequest
from kafka.protocol.producer import EndTxnRequest

from rota.events.log.kafka.brokers import Brokers, check
from rota.events.log.kafka.connection import Connection, Denied
from rota.events.log.kafka.topics import Topics

# Each on the prefix `<cluster>.`, and spelled as kafka-acls.sh has them.
NEEDED = {
    "topic": ("Create", "Delete", "DescribeConfigs", "Read", "Write"),
    "group": ("Read",),
    "transactional-id": ("Write",),
}
NOBODYS_PRODUCER_ID = 2**63 - 1


def grants(principal: str, cluster: str) -> list[str]:
    """The arguments of one run of kafka-acls.sh each."""
    return [
        f"--add --allow-principal {shlex.quote(principal)} --resource-pattern-type prefixed "
        f"--{resource} {cluster}. " + " ".join(f"--operation {each}" for each in operations)
        for resource, operations in NEEDED.items()
    ]


def with_fix(denial: Denied, connection: Connection, cluster: str) -> Denied:
    principal = connection.who if connection.who.startswith("User:") else "User:SUBJECT"
    tool = f"kafka-acls.sh --bootstrap-server {connection.bootstrap} --command-config ADMIN_FILE"
    commands = [f"{tool} {arguments}" for arguments in grants(principal, cluster)]
    return Denied("\n  ".join([f"{denial}. These grant all that Rota needs:", *commands]))


def missing(brokers: Brokers, topics: Topics) -> list[str]:
    """Of those that opening the topics has not tried. Some would not show for days."""
    return brokers.retry(
        lambda: [*_missing_on_topics(brokers, topics), *_missing_to_lead(brokers, topics)]
    )


def _missing_on_topics(brokers: Brokers, topics: Topics) -> Iterator[str]:
    use = [ACLOperation.READ, ACLOperation.WRITE]
    wanted = {topics.events.name: use, topics.payloads.name: use}
    wanted[topics.snapshots.name] = [*use, ACLOperation.DELETE]
    request = MetadataRequest(
        topics=[MetadataRequest.MetadataRequestTopic(name=name) for name in wanted],
        allow_auto_topic_creation=False,
        include_topic_authorized_operations=True,
        min_version=10,
    )
    for topic in brokers.send(request).topics:
        check(topic.error_code, topic.name)
        allowed = topic.authorized_operations  # None from a broker that does not say.
        for operation in wanted[topic.name]:
            if allowed is not None and operation not in allowed:
                yield f"{operation.name.title()} on the topic {topic.name}"


def _missing_to_lead(brokers: Brokers, topics: Topics) -> Iterator[str]:
    """Any broker checks the ACL first, and only then finds that these requests are nobody's."""
    name = topics.controller_id
    heartbeat = HeartbeatRequest(group_id=name, generation_id=0, member_id="nobody")
    if brokers.send(heartbeat).error_code == errors.GroupAuthorizationFailedError.errno:
        yield f"Read on the group {name}"
    abort = EndTxnRequest(
        transactional_id=name,
        producer_id=NOBODYS_PRODUCER_ID,
        producer_epoch=0,
        committed=False,
        max_version=3,
    )
    if brokers.send(abort).error_code == errors.TransactionalIdAuthorizationFailedError.errno:
        yield f"Write on the transactional id {name}"
