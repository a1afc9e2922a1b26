"""The values of the runtime parameters that define links, under RabbitMQ's keys."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from leveret.broker.engine.arguments.rules import check_queue_arguments
from leveret.broker.links.uris import parse_uris
from leveret.protocol.content.errors import AmqpError, precondition_failed
from leveret.protocol.content.properties import MAX_TTL_MS, Properties, Summary
from leveret.protocol.content.strings import short_string

AckMode = Literal["on-confirm", "on-publish", "no-ack"]
_Prefetch = Annotated[int, Meta(ge=0, le=65535)]
_Seconds = Annotated[float, Meta(ge=0, le=86400)]

_OLD_SHOVEL_KEYS = {
    "add-forward-headers": "dest-add-forward-headers",
    "add-timestamp-header": "dest-add-timestamp-header",
    "delete-after": "src-delete-after",
    "prefetch-count": "src-prefetch-count",
    "publish-properties": "dest-publish-properties",
}


class _Definition(Struct, rename="kebab", forbid_unknown_fields=True):
    pass


class ShovelDefinition(_Definition):
    src_uri: str | list[str]
    dest_uri: str | list[str]
    src_protocol: Literal["amqp091", "local"] = "amqp091"
    src_queue: str | None = None
    src_queue_args: dict[str, Any] = {}
    src_predeclared: bool = False
    src_exchange: str | None = None
    src_exchange_key: str = ""
    src_consumer_args: dict[str, Any] = {}
    src_consumer_name: str = ""
    src_prefetch_count: _Prefetch = 1000
    src_delete_after: Literal["never", "queue-length"] | Annotated[int, Meta(ge=0)] = "never"
    dest_protocol: Literal["amqp091", "local"] = "amqp091"
    dest_queue: str | None = None
    dest_queue_args: dict[str, Any] = {}
    dest_predeclared: bool = False
    dest_exchange: str | None = None
    dest_exchange_key: str | None = None
    dest_publish_properties: dict[str, Any] = {}
    dest_add_forward_headers: bool = False
    dest_add_timestamp_header: bool = False
    ack_mode: AckMode = "on-confirm"
    reconnect_delay: _Seconds = 1
    migrate: bool = False


class Upstream(_Definition):
    uri: str | list[str]
    exchange: str | None = None
    queue: str | None = None
    consumer_tag: str = ""
    max_hops: Annotated[int, Meta(ge=1, le=255)] = 1
    prefetch_count: _Prefetch = 1000
    ack_mode: AckMode = "on-confirm"
    reconnect_delay: _Seconds = 1
    trust_user_id: bool = False
    expires: Annotated[int, Meta(ge=1, le=MAX_TTL_MS)] | None = None
    message_ttl: Annotated[int, Meta(ge=0, le=MAX_TTL_MS)] | None = None
    queue_type: Literal["classic", "quorum"] = "classic"
    resource_cleanup_mode: Literal["default", "never"] = "default"
    # These tune RabbitMQ's links, and mean nothing here.
    ha_policy: str = ""
    bind_nowait: bool = False
    channel_use_mode: Literal["multiple", "single"] = "multiple"


def read_shovel(value: object) -> ShovelDefinition:
    """This and the other readers raise ChannelError."""
    if isinstance(value, dict):
        old = {new: value[key] for key, new in _OLD_SHOVEL_KEYS.items() if key in value}
        value = old | {key: each for key, each in value.items() if key not in _OLD_SHOVEL_KEYS}
        for key in ("src-protocol", "dest-protocol"):  # Such an end has keys of its own, too.
            if value.get(key) == "amqp10":
                raise precondition_failed(f"invalid shovel: {key} is AMQP 1.0, which Leveret lacks")
    with _checking("shovel"):
        shovel = msgspec.convert(value, ShovelDefinition)
        _check_shovel(shovel)
    return shovel


def _check_shovel(shovel: ShovelDefinition) -> None:
    if bool(shovel.src_queue) == bool(shovel.src_exchange):
        raise ValueError("give either src-queue or src-exchange")
    if shovel.dest_queue == "":
        raise ValueError("dest-queue is empty")
    if shovel.dest_queue and shovel.dest_exchange is not None:
        raise ValueError("give dest-queue or dest-exchange, not both")
    if shovel.src_delete_after != "never" and shovel.ack_mode == "no-ack":
        raise ValueError("src-delete-after with no-ack would lose the messages past the last")
    with _checking("src-uri"):
        sources = parse_uris(shovel.src_uri, "/")
    with _checking("dest-uri"):
        destinations = parse_uris(shovel.dest_uri, "/")
    if shovel.migrate:
        if not (shovel.src_queue and shovel.dest_queue) or any(uri.host for uri in destinations):
            raise ValueError("migrate takes a src-queue to a dest-queue in this broker")
        if (shovel.ack_mode, shovel.src_delete_after) != ("on-confirm", "never"):
            raise ValueError("migrate takes no other ack-mode, and no src-delete-after")
    is_circular = sources == destinations and shovel.src_queue == (shovel.dest_queue or "")
    if is_circular and shovel.src_delete_after == "never":
        raise ValueError("it would move a queue into itself for ever")
    for key in ShovelDefinition.__struct_fields__:
        if key.endswith(("_queue", "_exchange", "_key", "_name")):
            short_string(getattr(shovel, key) or "")
    check_queue_arguments(shovel.src_queue_args, "src-queue-args")
    check_queue_arguments(shovel.dest_queue_args, "dest-queue-args")
    with _checking("dest-publish-properties"):
        properties = Properties()
        for name, each in shovel.dest_publish_properties.items():
            properties.put(name, each)
        Summary().scan(properties.encode())


def read_upstream(value: object) -> Upstream:
    with _checking("upstream"):
        upstream = msgspec.convert(value, Upstream)
        parse_uris(upstream.uri, "/")
        for name in (upstream.exchange, upstream.queue, upstream.consumer_tag):
            short_string(name or "")
    return upstream


def read_upstream_set(value: object) -> list[tuple[str, dict[str, Any]]]:
    """The name of each member's upstream, and the keys of it that the member overrides."""
    members = []
    with _checking("upstream set"):
        for member in msgspec.convert(value, list[dict[str, Any]]):
            overrides = dict(member)
            name = overrides.pop("upstream", None)
            if not isinstance(name, str) or "uri" in overrides:
                raise ValueError("each member names an upstream, and cannot change its uri")
            read_upstream({"uri": "amqp://"} | overrides)
            members.append((name, overrides))
    return members


@contextmanager
def _checking(subject: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, msgspec.ValidationError) as error:
        raise precondition_failed(f"invalid {subject}: {error}") from None
    except AmqpError as error:
        raise precondition_failed(f"invalid {subject}: {error.reason}") from None
