import base64
import hashlib
import json
import stat
from pathlib import Path

import pytest

from leveret.broker.auth.login import Authenticator, Login, LoginRules, Peer
from leveret.broker.definitions.exporting import HEADING, node_sections, to_json, vhost_sections
from leveret.broker.definitions.importing import Import
from leveret.broker.definitions.reading import DefinitionsError, parse, read_path
from leveret.broker.engine.operations import admin
from leveret.broker.engine.vhosts.parameters import Component
from leveret.protocol.content.errors import ConnectionFault
from support.engine import idle_node

SAMPLE = Path(__file__).with_name("rabbitmq-export.json")
"""Exported by RabbitMQ 3.10.8."""
VHOST = "shop-sample"
CLERK = {"user": "shop-clerk", "password": "pässword 1", "vhost": VHOST}
REMOTE = Peer("remote", is_loopback=False)


def log_in_remotely(node, name, password):
    login = Login(REMOTE, "PLAIN", name, password)
    Authenticator(node.users, LoginRules()).begin(login)
    return login.result()


def as_document(sections):
    return HEADING | {name: to_json(list(entries)) for name, entries in sections.items()}


def export_node(node):
    return as_document(node_sections(node))


def export_vhost(vhost):
    return as_document(vhost_sections(vhost))


def import_definitions(node, definitions):
    warnings = []
    list(Import(node, definitions).run(warnings))
    return warnings


def load(node, document, vhost=None):
    return import_definitions(node, list(parse(json.dumps(document).encode(), "file", vhost)))


@pytest.fixture
def node():
    node = idle_node()
    assert import_definitions(node, read_path(SAMPLE)) == []
    return node


def test_rabbitmqs_export_takes_effect_and_outlasts_a_restart(make_daemon):
    daemon = make_daemon("--definitions", SAMPLE).start()
    for options in (["--definitions", SAMPLE], [], []):
        channel = daemon.connect(**CLERK).channel(confirm=True)
        for body in "123":
            channel.publish("events", "order.new", body)
        assert (channel.drain("orders"), channel.drain("死信")) == (["2", "3"], ["1"])
        with channel.fails(403):
            channel.publish("events", "refund")
        guest = daemon.dial(vhost=VHOST)
        with guest.fails(403):
            guest.handshake()
        daemon.options = options
        daemon.restart()
    paths = [daemon.data_dir, *daemon.data_dir.rglob("*")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o700, 0o600}


def test_the_export_has_all_that_was_imported(node):
    original, exported = json.loads(SAMPLE.read_bytes()), export_node(node)
    for section, entries in original.items():
        if isinstance(entries, list):
            assert len(exported[section]) == len(entries)
            for entry in entries:
                assert any(entry.items() <= ours.items() for ours in exported[section])


def test_everything_is_restored_from_the_store(node):
    metadata = {"description": "d", "tags": "a, b", "default_queue_type": "quorum"}
    vhosts = [{"name": VHOST, "metadata": metadata}]
    load(node, {"vhosts": vhosts, "global_parameters": [{"name": "g", "value": [1.5, None]}]})
    assert node.vhosts[VHOST].tags == ["a", "b"]
    assert export_node(type(node)(node.store, 0)) == export_node(node)


def test_one_virtual_host_moves_into_another(node):
    load(node, {"vhosts": [{"name": "copy"}]})
    load(node, export_vhost(node.vhosts[VHOST]), "copy")
    assert export_vhost(node.vhosts["copy"]) == export_vhost(node.vhosts[VHOST])


@pytest.mark.parametrize(
    ("section", "entry", "problem"),
    [
        ("users", {"name": "u", "password_hash": "hunter2"}, "not a salted hash"),
        ("users", {"name": "u", "password": ["hunter2"]}, "got `array`"),
        ("users", {"name": "u", "pasword": "hunter2"}, "did you mean 'password'"),
        ("users", {"name": "u", "limits": {"max-queues": 1}}, "unknown limit"),
        ("vhosts", {"name": "v" * 256}, "longer than"),
        ("vhosts", {"name": "v", "metadata": {"protected-from-deletion": True}}, "did you mean"),
        ("queues", {"name": "q", "vhost": "absent"}, "no vhost 'absent'"),
        ("queues", {"name": "q", "auto-delete": True}, "did you mean 'auto_delete'"),
        ("queues", {"name": "q", "arguments": {"x-expires": 0}}, "x-expires"),
        ("queues", {"name": "q", "arguments": {"n": 2**63}}, "out of range"),
        ("queues", {"name": "q" * 256, "durable": False}, "longer than"),
        ("exchanges", {"name": "x", "type": "odd"}, "unknown exchange type"),
        ("policies", {"name": "p", "pattern": "", "definition": {"a": 1}}, "not a recognised"),
        ("parameters", {"name": "p", "component": "odd", "value": "hunter2"}, "unknown component"),
        (
            "bindings",
            {"source": "events", "destination": "no\nne", "destination_type": "queue"},
            r"no queue 'no\nne'",
        ),
    ],
)
def test_a_bad_entry_is_named_and_nothing_changes(node, section, entry, problem):
    before = export_node(node), dict(node.store.contents.definitions)
    document = {"users": [{"name": "good", "password": "hunter2"}]}
    document.setdefault(section, []).append({"vhost": VHOST} | entry)
    with pytest.raises(DefinitionsError) as caught:
        load(node, document)
    message = str(caught.value)
    assert message.startswith(f"file: {section}[{len(document[section]) - 1}] (")
    assert problem in message
    assert "hunter2" not in message
    assert (export_node(node), node.store.contents.definitions) == before


def test_the_live_nodes_queues_count_towards_its_limit(node):
    with pytest.raises(DefinitionsError, match=r"queues\[18\].*queue limit"):
        load(node, {"queues": [{"name": f"q{n}"} for n in range(19)]}, VHOST)
    assert len(node.vhosts[VHOST].queues) == 2


def test_a_component_hears_only_of_real_changes(node):
    heard = []
    node.components["odd"] = Component(lambda *_: None, lambda *change: heard.append(change))
    for _ in range(2):
        load(node, {"parameters": [{"component": "odd", "name": "p", "value": 1}]}, VHOST)
    assert heard == [(node.vhosts[VHOST], "p")]


def test_what_cannot_be_declared_is_skipped_with_a_warning(node):
    queues = [{"name": "amq.gen-1"}, {"name": "orders", "arguments": {"x-max-length": 1}}]
    queues += [{"name": "new", "arguments": {"x-queue-type": "undefined"}}]
    bindings = [{"source": "events", "destination": "amq.gen-1", "destination_type": "queue"}]
    exchanges = [{"name": "amq.topic", "type": "topic"}]
    warnings = load(node, {"queues": queues, "bindings": bindings, "exchanges": exchanges}, VHOST)
    assert [line.split()[1] for line in warnings] == ["queues[0]", "queues[1]", "bindings[0]"]
    queues = node.vhosts[VHOST].queues
    assert (queues["orders"].arguments, queues["new"].arguments) == ({"x-max-length": 10}, {})


def test_a_folder_with_old_and_new_forms(tmp_path):
    md5 = base64.b64encode(b"salt" + hashlib.md5(b"saltold").digest()).decode()
    old = {"rabbit_version": "3.5.7", "users": [{"name": "a", "password_hash": md5, "tags": "x,y"}]}
    new = {"users": [{"name": "guest", "password": "guest"}], "vhosts": [{"name": "/"}]}
    (tmp_path / "1.json").write_text(json.dumps({"queues": [{"vhost": "/", "name": "q"}]}))
    (tmp_path / "2.json").write_text(json.dumps(old), "utf-8-sig")
    (tmp_path / "3.JSON").write_text(json.dumps(new))
    (tmp_path / "notes.txt").write_text("not JSON")
    node = idle_node()
    import_definitions(node, read_path(tmp_path))
    assert log_in_remotely(node, "a", "old").tags == ["x", "y"]
    assert list(node.vhosts["/"].queues) == ["q"]
    with pytest.raises(ConnectionFault, match="localhost"):
        log_in_remotely(node, "guest", "guest")


def test_an_import_that_brings_back_guests_password_holds_it_to_loopback_again():
    node = idle_node()
    load(node, {"users": [{"name": "guest", "password": "guest"}]})
    backup = export_node(node)
    load(node, {"users": [{"name": "guest", "password": "chosen"}]})
    assert log_in_remotely(node, "guest", "chosen").name == "guest"
    load(node, backup)
    with pytest.raises(ConnectionFault, match="localhost"):
        log_in_remotely(node, "guest", "guest")


def test_a_bad_file_stops_the_start_and_leaves_the_node_blank(make_daemon):
    daemon = make_daemon("--definitions", "bad.json")
    (daemon.home / "bad.json").write_text('{"vhosts": [{"name": "v"}, {"name": ""}]}')
    assert daemon.run() != 0
    [line] = daemon.log.splitlines()
    assert "bad.json: vhosts[1]" in line
    daemon.options = []
    daemon.start().connect().channel().sync()


def test_protection_from_deletion_goes_in_and_out_in_a_vhosts_metadata(node):
    def is_protected():
        [entry] = [each for each in export_node(node)["vhosts"] if each["name"] == VHOST]
        assert entry["metadata"].get("protected_from_deletion", False) == (
            node.vhosts[VHOST].protected_from_deletion
        )
        return node.vhosts[VHOST].protected_from_deletion

    assert not is_protected()
    for metadata, expected in [(True, True), (None, True), (False, False)]:
        given = {} if metadata is None else {"protected_from_deletion": metadata}
        load(node, {"vhosts": [{"name": VHOST, "metadata": given}]})
        assert is_protected() == expected


@pytest.mark.parametrize(
    "document",
    [
        {"users": [{"name": "u", "password": "p"}], "queues": [{"name": "q"}]},
        {"vhosts": [{"name": "other"}], "queues": [{"name": "q", "vhost": VHOST}]},
        {"queues": [{"name": "q", "vhost": VHOST}, {"name": "r", "vhost": "other"}]},
    ],
)
def test_a_whole_brokers_file_is_not_merged_into_one_virtual_host(node, document):
    with pytest.raises(DefinitionsError, match="a whole broker's file"):
        load(node, document, VHOST)
    assert "q" not in node.vhosts[VHOST].queues


def outcomes(steps):
    return [(each.action.value, each.describe()) for each in steps if each is not None]


def test_a_rehearsal_foretells_each_outcome_and_changes_nothing(node):
    document = export_node(node)
    document["users"] += [{"name": "new", "password": "p"}]
    document["users"] += [{"name": CLERK["user"], "password": "other", "tags": ["monitoring"]}]
    document["policies"][0]["priority"] += 1
    document["permissions"][0]["read"] = "^$"
    document["queues"] += [{"vhost": VHOST, "name": "orders", "durable": False}]
    document["bindings"] += [document["bindings"][0] | {"routing_key": "more"}]
    before, job = (
        export_node(node),
        Import(node, list(parse(json.dumps(document).encode(), "file"))),
    )
    foretold = outcomes(job.rehearse())
    assert export_node(node) == before
    assert outcomes(job.apply()) == foretold
    news = [(action, e["kind"], e.get("fields")) for action, e in foretold if action != "unchanged"]
    assert news == [
        ("added", "user", None),
        ("changed", "user", ("password_hash", "tags")),
        ("changed", "permission", ("read",)),
        ("changed", "policy", ("priority",)),
        ("skipped", "queue", None),
        ("added", "binding", None),
    ]


def test_an_import_that_is_overtaken_says_how_far_it_got(node):
    document = {
        "users": [{"name": "u", "password": "p"}],
        "queues": [{"vhost": VHOST, "name": "q"}],
    }
    job = Import(node, list(parse(json.dumps(document).encode(), "file")))
    outcomes(job.rehearse())
    admin.delete_vhost(node, VHOST)
    with pytest.raises(DefinitionsError, match=r"stopped after entry 1.*no vhost"):
        outcomes(job.apply())
