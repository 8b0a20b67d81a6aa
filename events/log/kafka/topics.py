"""A cluster's topics: created with safe settings, and refused with settings that lose data."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from kafka import errors
from kafka.protocol.admin import CreateTopicsRequest, DescribeConfigsRequest

from rota.errors import RotaError
from rota.events.log.kafka.brokers import REQUEST_TIMEOUT_S, Brokers, check
from rota.events.log.kafka.connection import MAX_BATCH_BYTES

MAX_REPLICAS = 3
PAYLOAD_SEGMENT_MS = 6 * 3_600_000
TOPIC_RESOURCE = 2

KEEP_FOR_EVER = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
CLEAN_ELECTIONS = {"unclean.leader.election.enable": "false"}


@dataclass(frozen=True, slots=True)
class Plan:
    partitions: int
    required: Mapping[str, str]
    preferred: Mapping[str, str]


PLANS = {
    "events": Plan(1, KEEP_FOR_EVER | CLEAN_ELECTIONS, {}),
    "payloads": Plan(
        1,
        {"cleanup.policy": "compact"} | CLEAN_ELECTIONS,
        # A tombstone takes effect once its segment has been closed and then compacted.
        {"segment.ms": str(PAYLOAD_SEGMENT_MS), "max.compaction.lag.ms": str(PAYLOAD_SEGMENT_MS)},
    ),
    # Kafka frees disk by whole segments.
    "snapshots": Plan(2, KEEP_FOR_EVER | CLEAN_ELECTIONS, {"segment.bytes": str(64 * 2**20)}),
}
# Rota deletes what it has taken. The broker unpacks what a producer has compressed, within its
# limit on a batch, so Rota needs no codec and meets no record that swells.
REQUESTS = Plan(
    1,
    KEEP_FOR_EVER | CLEAN_ELECTIONS | {"compression.type": "uncompressed"},
    {"segment.ms": str(PAYLOAD_SEGMENT_MS), "segment.bytes": str(64 * 2**20)},
)


@dataclass(frozen=True, slots=True)
class Topic:
    name: str
    id: UUID


@dataclass(frozen=True, slots=True)
class Topics:
    events: Topic
    payloads: Topic
    snapshots: Topic
    # Names both the group that elects the writer and its transactional id.
    controller_id: str


def open_topics(brokers: Brokers, cluster: str) -> Topics:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,200}", cluster):
        raise RotaError(
            f"The cluster name {cluster!r} cannot start a Kafka topic's name: "
            "use at most 200 letters, digits, '.', '_' and '-'"
        )
    plans = {f"{cluster}.{role}": plan for role, plan in PLANS.items()}
    found = brokers.retry(lambda: _open(brokers, plans))
    events, payloads, snapshots = (Topic(name, found[name]) for name in plans)
    return Topics(events, payloads, snapshots, f"{cluster}.controller")


def open_request_topic(brokers: Brokers, name: str) -> Topic:
    return Topic(name, brokers.retry(lambda: _open(brokers, {name: REQUESTS}))[name])


def _open(brokers: Brokers, plans: Mapping[str, Plan]) -> dict[str, UUID]:
    metadata = brokers.metadata(list(plans))
    unknown = errors.UnknownTopicOrPartitionError
    missing = {t.name: plans[t.name] for t in metadata.topics if t.error_code == unknown.errno}
    if missing:
        _create(brokers, missing, min(len(metadata.brokers), MAX_REPLICAS))
        metadata = brokers.metadata(list(plans))
    for topic in metadata.topics:
        check(topic.error_code, topic.name)
    settings = _describe(brokers, list(plans))
    faults = [
        fault
        for topic in metadata.topics
        for fault in _faults(topic, settings[topic.name], plans[topic.name])
    ]
    if faults:
        raise RotaError("\n  ".join(["Kafka's topics are set up to lose data:", *faults]))
    return {topic.name: topic.topic_id for topic in metadata.topics}


def _create(brokers: Brokers, plans: Mapping[str, Plan], replicas: int) -> None:
    common = {"max.message.bytes": str(MAX_BATCH_BYTES), "compression.type": "producer"}
    common |= _durability(replicas)
    topics = [
        CreateTopicsRequest.CreatableTopic(
            name=name,
            num_partitions=plan.partitions,
            replication_factor=replicas,
            configs=list({**common, **plan.preferred, **plan.required}.items()),
        )
        for name, plan in plans.items()
    ]
    request = CreateTopicsRequest(topics=topics, timeout_ms=int(REQUEST_TIMEOUT_S * 1000))
    for result in brokers.send(request).topics:
        if result.error_code != errors.TopicAlreadyExistsError.errno:
            check(result.error_code, f"Create on {result.name}: {result.error_message}")


def _durability(replicas: int) -> dict[str, str]:
    """An acknowledged write is on two brokers, or else on one broker's disk."""
    if replicas >= MAX_REPLICAS:
        return {"min.insync.replicas": "2"}
    return {"min.insync.replicas": "1", "flush.messages": "1"}


def _describe(brokers: Brokers, names: list[str]) -> dict[str, dict[str, str]]:
    resource = DescribeConfigsRequest.DescribeConfigsResource
    resources = [
        resource(resource_type=TOPIC_RESOURCE, resource_name=name, configuration_keys=None)
        for name in names
    ]
    settings = {}
    for result in brokers.send(DescribeConfigsRequest(resources=resources)).results:
        check(result.error_code, f"DescribeConfigs on {result.resource_name}")
        settings[result.resource_name] = {config.name: config.value for config in result.configs}
    return settings


def _faults(topic: Any, settings: Mapping[str, str], plan: Plan) -> Iterator[str]:
    if len(topic.partitions) != plan.partitions:
        yield (
            f"{topic.name} has {len(topic.partitions)} partitions and needs {plan.partitions}. "
            "Delete it if it is unused, or choose another cluster name."
        )
    needed = dict(plan.required)
    if int(settings["max.message.bytes"]) < MAX_BATCH_BYTES:
        needed["max.message.bytes"] = str(MAX_BATCH_BYTES)
    replicas = min(len(partition.replica_nodes) for partition in topic.partitions)
    copies = min(replicas, int(settings["min.insync.replicas"]))
    if copies < 2 and settings["flush.messages"] != "1":
        needed |= _durability(replicas)
    for name, value in needed.items():
        if settings[name] != value:
            yield (
                f"{topic.name} has {name}={settings[name]}. Fix it with: kafka-configs.sh "
                f"--bootstrap-server HOST:PORT --alter --topic {topic.name} "
                f"--add-config {name}={value}"
            )
