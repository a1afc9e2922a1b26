import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pamqp import commands

from fuzz import targets
from leveret.protocol.amqp.methods import method_name
from support import amqp_wire as wire
from support import wire_strategies as any_
from support.sockless import publish_frames

each_target = pytest.mark.parametrize("target", targets.SEEDS, ids=lambda target: target.__name__)

# Few enough names and numbers that one method often meets what another made.
_NAMES = st.sampled_from(["", "q", "q", "x", "topic", "amq.topic", "amq.rabbitmq.reply-to"])
_KEYS = ["x-message-ttl", "x-max-length", "x-dead-letter-exchange", "x-priority", "x-match", "CC"]
_TABLES = st.dictionaries(st.sampled_from(_KEYS), any_.fields | _NAMES, max_size=1)
_VALUES = {"bit": st.booleans(), "shortstr": _NAMES, "longstr": _NAMES, "table": _TABLES}
_NOT_FROM_CLIENTS = ("Ok", "Empty", "Deliver", "Return", "Publish", "Open")
_CHANNELS = st.integers(1, 2)


def _method_frames(spec):
    fields = {name: _VALUES.get(spec.amqp_type(name), any_.unsigned(2)) for name in spec.__slots__}
    return st.builds(wire.method_frame, _CHANNELS, st.just(method_name(spec.index)), **fields)


def _reopening(channel):
    names = ("channel.close", "channel.close-ok", "channel.open")
    return b"".join(wire.method_frame(channel, name) for name in names)


_STEPS = st.one_of(
    st.sampled_from(
        [
            _method_frames(spec)
            for spec in commands.INDEX_MAPPING.values()
            if not spec.name.startswith("Connection") and not spec.name.endswith(_NOT_FROM_CLIENTS)
        ]
    ).flatmap(lambda frames: frames),
    st.builds(publish_frames, _CHANNELS, _NAMES, st.binary(), st.booleans(), headers=_TABLES),
    _CHANNELS.map(_reopening),
)


@each_target
@any_.quick
@given(data=st.binary(max_size=200))
def test_any_bytes(target, data):
    target(data)


@each_target
@settings(any_.quick, max_examples=150)
@given(data=st.data())
def test_damaged_input(target, data):
    damaged = bytearray(targets.SEEDS[target])
    edits = st.tuples(st.integers(0, len(damaged)), st.binary(max_size=4), st.integers(0, 4))
    for offset, patch, replaced in data.draw(st.lists(edits, max_size=3)):
        damaged[offset : offset + (replaced or len(patch))] = patch
    target(bytes(damaged))


@settings(any_.quick, max_examples=200)
@given(st.lists(_STEPS, min_size=5, max_size=25))
def test_well_formed_methods_in_any_order(steps):
    declare = wire.method_frame(1, "queue.declare", queue="q", durable=True)
    targets.connection(declare + b"".join(steps))
