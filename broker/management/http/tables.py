"""Field tables and message properties, from and to JSON."""

import base64
from typing import Any

from leveret.broker.definitions.exporting import Json, to_json
from leveret.broker.management.http.replies import bad_request
from leveret.protocol.content.properties import NAMES, Properties
from leveret.protocol.content.strings import split_address
from leveret.protocol.content.tables import Table, encode_table
from leveret.storage.formats.message import Message

Arguments = dict[str, Any] | list[Any] | None
"""Erlang writes an empty object as an empty list, and RabbitMQ's clients do so too."""


def to_table(arguments: Arguments) -> Table:
    if arguments and not isinstance(arguments, dict):
        raise bad_request("expected an object of names and values, not an array")
    table: Table = dict(arguments or {})
    encode_table(table)  # Refuses what AMQP cannot carry.
    return table


def encode_properties(given: Arguments) -> bytes:
    """As in RabbitMQ, a name that is no property is ignored."""
    properties = Properties()
    for name, value in to_table(given).items():
        if name in NAMES and value is not None:
            properties.put(name, {} if name == "headers" and value == [] else value)
    return properties.encode()


def describe_message(message: Message, truncate: int | None, *, as_base64: bool = False) -> Json:
    body, (exchange, routing_key) = message.body, split_address(message.address)
    shown = body[:truncate]
    try:
        text = None if as_base64 else shown.decode()
    except UnicodeDecodeError as error:
        is_cut_in_a_letter = len(shown) < len(body) and error.reason == "unexpected end of data"
        text = shown[: error.start].decode() if is_cut_in_a_letter else None
    return {
        "exchange": exchange,
        "routing_key": routing_key,
        "properties": to_json(Properties(message.properties).decode()),
        "payload": base64.b64encode(shown).decode() if text is None else text,
        "payload_encoding": "base64" if text is None else "string",
        "payload_bytes": len(body),
    }
