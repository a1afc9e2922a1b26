"""What the API tells of jobs, routes, policies, clients and links, for the web UI to show."""

import pytest

from leveret.broker.engine.operations.job_log import ENDED_KEPT
from support.amqp_client import eventually


def publish(api, exchange, key="", vhost="%2F", **headers):
    message = {"routing_key": key, "payload": "", "properties": {"headers": headers}}
    api.post(f"exchanges/{vhost}/{exchange}/publish", message)


def names(items):
    return [each["name"] for each in items]


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_a_move_that_a_restart_cuts_short_is_listed_as_interrupted(daemon, api, end):
    channel = daemon.connect().channel(confirm=True)
    for name in "abc":
        channel.put(channel.queue(name=name, durable=True), name, delivery_mode=2)
    done = api.post("queues/%2F/c/move", {"destination": "b"})["id"]
    eventually(lambda: api.get(f"jobs/{done}")["state"] == "done", "the first move")
    daemon.options += ["--disk-free-limit", "100000GB"]  # No move ends under an alarm.
    daemon.restart()
    cut = api.post("queues/%2F/a/move", {"destination": "b"})["id"]
    stranger = api.add_user("stranger", "management")
    getattr(daemon, end)()
    daemon.start()

    found = [(job["id"], job["state"], job["moved"], job["total"]) for job in api.get("jobs")]
    assert found == [(cut, "interrupted", 0, 1), (done, "done", 1, 1)]
    assert "restarted or failed over" in api.get(f"jobs/{cut}")["error"]
    assert (stranger.get("jobs"), stranger.request("GET", f"jobs/{cut}").status) == ([], 404)
    assert api.request("DELETE", f"jobs/{cut}").status == 204


def test_only_the_latest_jobs_are_kept(api):
    api.put("queues/%2F/q")
    ids = [api.post("queues/%2F/q/replay")["id"] for _ in range(ENDED_KEPT + 3)]
    eventually(lambda: [job["id"] for job in api.get("jobs")] == ids[:2:-1], "the oldest to go")


def test_the_overview_of_a_virtual_host_counts_nothing_else(api):
    api.put("vhosts/shop")
    for vhost, name in [("%2F", "a"), ("%2F", "b"), ("shop", "a")]:
        api.put(f"queues/{vhost}/{name}")
        publish(api, "amq.default", name, vhost)
    for path, expected in [("overview", 3), ("overview/shop", 1)]:
        found = api.get(path)
        counts = found["object_totals"]["queues"], found["queue_totals"]["messages"]
        assert (*counts, found["message_stats"]["publish"]) == (expected,) * 3


def test_the_status_names_only_the_users_own_virtual_hosts(api):
    api.put("vhosts/shop")
    status = api.add_user("clerk", "management", "shop").get("status")
    assert (status["vhosts"], status["alarms"], status["cluster"]) == (["shop"], [], None)


def test_a_user_is_told_its_own_rights(api):
    clerk = api.add_user("clerk", "monitoring")
    none = dict.fromkeys(("configure", "write", "read", "publish"), False)
    assert clerk.get("rights/%2F?name=q") == none
    api.put("permissions/%2F/clerk", {"configure": "", "write": "default", "read": "^q$"})
    assert clerk.get("rights/%2F?name=q") == none | {"read": True, "publish": True}
    for query in ("", f"?name={'q' * 256}"):
        assert clerk.request("GET", f"rights/%2F{query}").status == 400


def test_a_search_looks_in_every_name_that_a_list_shows(api):
    api.put("vhosts/shop")
    api.put("policies/%2F/Limited", {"pattern": "^a$", "definition": {"max-length": 1}})
    for path in ("%2F/a", "%2F/b", "shop/c", "shop/shop.d"):
        api.put(f"queues/{path}")
    assert names(api.get("queues?search=limited")) == ["a"]
    assert names(api.get("queues?search=shop")) == ["c", "shop.d"]
    assert names(api.get("queues/shop?search=shop")) == ["shop.d"]
    assert names(api.get("queues?name=shop")) == ["shop.d"]
    assert names(api.get("exchanges/shop?search=amq.def")) == [""]


def test_an_unroutable_publish_keeps_its_headers_for_those_who_may_read_them(api):
    publish(api, "amq.headers", large="x" * 20_000)
    publish(api, "amq.headers", n=1, text="1", BCC=["hidden"])
    expected = [{"n": 1, "text": "1", "BCC": ["hidden"]}, None]
    assert [each["headers"] for each in api.get("unroutable")] == expected
    outsider = api.add_user("outsider", "management", "%2F", "^own")
    assert [each["headers"] for each in outsider.get("unroutable")] == [None, None]


def test_an_explanation_tells_of_an_internal_exchange_and_a_missing_alternate(api):
    api.put("queues/%2F/q")
    api.put("exchanges/%2F/inner", {"type": "fanout", "internal": True})
    api.post("bindings/%2F/e/inner/q/q")
    answer = api.post("exchanges/%2F/inner/explain")
    assert (answer["routed"], answer["internal"], answer["queues"]) == (False, True, [])

    api.put("exchanges/%2F/x", {"type": "direct", "arguments": {"alternate-exchange": "spare"}})
    api.post("bindings/%2F/e/x/e/inner", {"routing_key": "in"})

    def explain(key):
        answer = api.post("exchanges/%2F/x/explain", {"routing_key": key})
        return answer["routed"], answer["hops"][0]["missing_alternate"]

    assert [explain("in"), explain("other")] == [(True, None), (False, "spare")]
    api.put("exchanges/%2F/spare", {"type": "fanout"})
    assert explain("other") == (False, None)


def test_each_key_of_a_policy_says_whose_value_is_in_force(api):
    own = {"x-max-length": 5, "x-message-ttl": 9000, "x-dead-letter-exchange": "own"}
    api.put("queues/%2F/q", {"arguments": own})
    given = {"max-length": 9, "message-ttl": 1000, "dead-letter-exchange": "theirs"}
    given |= {"max-length-bytes": 900, "alternate-exchange": "x"}
    api.put("policies/%2F/p", {"pattern": "^q", "definition": given})
    api.put("operator-policies/%2F/p", {"pattern": "^q", "definition": {"max-length-bytes": 10}})
    settings = {each["key"]: each for each in api.get("queues/%2F/q")["policy_settings"]}
    assert {key: each["winner"] for key, each in settings.items()} == {
        "max-length": "argument",
        "message-ttl": "policy",
        "dead-letter-exchange": "argument",
        "max-length-bytes": "operator_policy",
        "alternate-exchange": None,
    }
    assert settings["max-length"]["offers"] == {"argument": 5, "policy": 9}


def test_a_draft_matches_what_it_will_once_saved_and_changes_nothing(api):
    for name in ("a.1", "a.2", "b"):
        api.put(f"queues/%2F/{name}")
    api.put("exchanges/%2F/a.x", {"type": "direct"})
    rival = {"pattern": "1", "priority": 1, "definition": {"max-length": 1}}
    api.put("policies/%2F/rival", rival)
    draft = {"pattern": r"^a\.", "definition": {"max-length": 2}}
    foreseen = api.post("policies/%2F/p/matches", draft)
    expected = [("a.2", None), ("a.x", None), ("a.1", "rival")]
    assert [(each["name"], each["outranked_by"]) for each in foreseen] == expected
    assert api.get("queues/%2F/a.2")["policy"] is None
    api.put("policies/%2F/p", draft)
    assert api.get("policies/%2F/p/matches") == foreseen

    bare = {"pattern": "^b", "definition": {}}
    assert names(api.post("policies/%2F/n/matches", bare)) == ["b"]
    assert api.request("PUT", "policies/%2F/n", bare).status == 400
    for fault in ({"pattern": "("}, {"definition": {"max-length": "many"}}):
        assert api.request("POST", "policies/%2F/n/matches", draft | fault).status == 400


@pytest.mark.parametrize(("delay", "is_retrying"), [(1, True), (0, False)])
def test_a_link_that_is_down_says_when_it_failed_and_whether_it_retries(api, delay, is_retrying):
    ends = {"src-uri": "amqp:///absent", "src-queue": "a", "dest-uri": "amqp://", "dest-queue": "b"}
    api.put("parameters/shovel/%2F/s", {"value": ends | {"reconnect-delay": delay}})
    [shovel] = eventually(lambda: [s for s in api.get("shovels") if s["failures"]], "a failure")
    assert (shovel["state"], shovel["retrying"]) == ("terminated", is_retrying)
    assert shovel["last_error_at"] > 1_600_000_000_000
