"""No import widens a link's rights, and a preview tells which links would start."""

import json

import pytest

from support.sites import Site

REFUSAL = "access to vhost 'b' refused for user 'maker'"
LINKS = {
    "shovel": {"src-uri": "amqp:///b", "src-queue": "payroll", "dest-uri": "amqp:///a"},
    "federation-upstream": {"uri": "amqp:///b"},
}


@pytest.fixture
def site(make_daemon):
    """A policymaker of "a" has defined links from "b", and they fail."""
    daemon = make_daemon(management=True).start()
    site, other = Site(daemon, "a"), Site(daemon, "b")
    channel = other.channel()
    channel.put(channel.queue(name="payroll", durable=True), "secret", delivery_mode=2)
    maker = site.api.add_user("maker", "policymaker", "a")
    for component, value in LINKS.items():
        maker.put(f"parameters/{component}/a/link", {"value": value})
    site.policy("^amq.topic$", {"federation-upstream": "link"})
    assert_still_refused(site)
    return site


def assert_still_refused(site):
    site.await_link(REFUSAL, state="terminated", defined_by="maker")
    site.await_link(REFUSAL, status="error", defined_by="maker")
    assert site.api.get("queues/b/payroll")["messages"] == 1


def delete_links(site):
    for component in LINKS:
        site.api.delete(f"parameters/{component}/a/link")


def without_authors(export):
    """As Leveret 0.1.0 wrote it."""
    bare = [{k: v for k, v in each.items() if k != "defined_by"} for each in export["parameters"]]
    return export | {"parameters": bare}


def test_an_export_brings_links_back_with_their_authors_rights(site, tmp_path):
    for path in ("definitions", "definitions/a"):
        export = site.api.get(path)
        site.api.post(path, export)
        assert_still_refused(site)
        delete_links(site)
        site.api.post(path, export)
        assert_still_refused(site)

    (tmp_path / "export.json").write_text(json.dumps(site.api.get("definitions")))
    delete_links(site)
    site.broker.options = ["--definitions", tmp_path / "export.json"]
    for _ in range(2):
        site.broker.restart()
        assert_still_refused(site)


def test_a_file_that_names_no_author_changes_none(site, tmp_path):
    export = without_authors(site.api.get("definitions"))
    site.api.post("definitions", export)
    assert_still_refused(site)
    for parameter in export["parameters"]:
        parameter["value"]["reconnect-delay"] = 2
    written = {"parameters": export["parameters"]}
    site.api.post("definitions", written)
    assert site.api.get("parameters/shovel/a/link")["value"]["reconnect-delay"] == 2
    assert_still_refused(site)

    (tmp_path / "written.json").write_text(json.dumps(written))
    site.broker.options = ["--definitions", tmp_path / "written.json"]
    site.broker.restart()
    assert_still_refused(site)


@pytest.mark.parametrize("reason", ["add 'defined_by'", "no user 'maker'"])
def test_a_link_whose_author_is_unknown_is_skipped(site, reason):
    export = site.api.get("definitions/a")
    delete_links(site)
    site.api.delete("users/maker")
    if "defined_by" in reason:
        export = without_authors(export)
    skipped = site.api.post("definitions-preview/a", export)["skipped"]
    assert [each["kind"] for each in skipped if reason in each["reason"]] == list(LINKS)
    site.api.post("definitions/a", export)
    assert site.links() == []


def test_a_preview_names_the_links_that_would_start_restart_and_stop(near):
    shovel = {"src-uri": near.here, "src-queue": "in", "dest-uri": "amqp://u:s3cr3t@127.0.0.1:1"}
    near.define("shovel", "edited", **shovel)
    near.define("shovel", "same", **shovel)
    near.define("federation-upstream", "up", uri=near.here, exchange="amq.fanout")
    near.policy("^amq.topic$", {"federation-upstream": "up"})
    export = near.api.get(f"definitions/{near.path}")
    export["policies"][0]["pattern"] = "^events$"
    export["exchanges"].append({"name": "events", "type": "topic"})
    export["parameters"][0]["value"]["src-queue"] = "other"
    export["parameters"].append(export["parameters"][1] | {"name": "new"})
    preview = near.api.post(f"definitions-preview/{near.path}", export)
    assert [(e["action"], e["name"], e["to"], e["defined_by"]) for e in preview["links"]] == [
        ("stop", "up", "amq.topic", "guest"),
        ("restart", "edited", "amqp://127.0.0.1:1", "guest"),
        ("start", "new", "amqp://127.0.0.1:1", "guest"),
        ("start", "up", "events", "guest"),
    ]
    assert "s3cr3t" not in json.dumps(preview)
    assert [link.get("name") or link["exchange"] for link in near.links()] == [
        "edited",
        "same",
        "amq.topic",
    ]


def test_a_link_starts_only_once_the_files_queues_are_declared(near):
    value = {"src-uri": near.here, "src-queue": "in", "dest-uri": near.here, "dest-queue": "out"}
    queues = [{"name": f"q{number}"} for number in range(1000)]
    queues += [{"name": name, "arguments": {"x-queue-type": "quorum"}} for name in ("in", "out")]
    parameters = [{"component": "shovel", "name": "s", "value": value}]
    near.api.post(f"definitions/{near.path}", {"parameters": parameters, "queues": queues})
    for name in ("in", "out"):
        assert near.api.get(f"queues/{near.path}/{name}")["type"] == "quorum"
