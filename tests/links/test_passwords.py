"""Only a link's author and administrators read its passwords, and nobody else can aim them."""

import json
import re

import pytest
import trustme

from support.amqp_client import eventually, unique
from support.certificates import Mount, pair, tls_ports
from support.management import Management

SECRET, MASK = "s3cr3t", "********"
PATH = "parameters/shovel/%2F/s"
UPSTREAM = "parameters/federation-upstream/%2F/up"
# With no host, no link dials out.
URI = f"amqp://u:{SECRET}@/%2F?heartbeat=5&password={SECRET}"
MASKED = URI.replace(SECRET, MASK)
SHOVEL = {"src-uri": URI, "src-queue": "in", "dest-uri": "amqp://", "dest-queue": "out"}
SEEN = SHOVEL | {"src-uri": MASKED}


@pytest.fixture
def admin(embedded):
    return Management(embedded.management_port)


@pytest.fixture
def ann(admin):
    api = admin.add_user("ann", "policymaker", "%2F")
    api.put(PATH, {"value": SHOVEL})
    return api


@pytest.fixture
def bob(admin, ann):
    return admin.add_user("bob", "policymaker,monitoring", "%2F")


def stored(admin):
    [entry] = [e for e in admin.get("definitions/%2F")["parameters"] if e["component"] == "shovel"]
    return entry["value"], entry["defined_by"]


def refusal(api, value, path=PATH):
    """A preview says the same."""
    answer = api.request("PUT", path, {"value": value})
    preview = api.request("POST", f"{path}/preview", {"value": value})
    assert (answer.status, preview.status) == (400, 400)
    assert preview.body["reason"].endswith(answer.body["detail"])
    return answer.body["detail"]


def test_the_author_and_administrators_read_them_and_others_get_masks(admin, ann, bob):
    ann.put(UPSTREAM, {"value": {"uri": [URI, "amqp://"]}})
    lists = "parameters", "parameters/shovel", "parameters/federation-upstream/%2F"
    for path in (*lists, PATH, UPSTREAM, "shovels/vhost/%2F/s"):
        for api in (admin, ann):
            assert URI in json.dumps(api.get(path))
        for answer in (bob.get(path), admin.get(f"{path}?secrets=false")):
            assert MASKED in json.dumps(answer)
            assert SECRET not in json.dumps(answer)


@pytest.mark.parametrize(
    "uri",
    [
        f"amqp://:{SECRET}@/",
        f"AMQP://a@b:c:{SECRET}@{SECRET}@/",
        f"amqp://?pass%77ord={SECRET}",
        f"amqp://?pass\nword={SECRET}",
        f"amqp://?password=first&heartbeat=1&password={SECRET}={SECRET}",
    ],
)
def test_however_a_password_is_spelt_it_is_masked_and_kept(admin, ann, bob, uri):
    ann.put(PATH, {"value": SHOVEL | {"src-uri": uri}})
    seen = bob.get(PATH)
    assert SECRET not in json.dumps(seen)
    bob.put(PATH, seen)
    assert stored(admin) == (SHOVEL | {"src-uri": uri}, "ann")


def test_the_etag_tests_no_guess(ann, bob):
    etags = [api.request("GET", PATH).headers["ETag"] for api in (ann, bob)]
    assert ann.request("GET", f"{PATH}?secrets=false").headers["ETag"] == etags[0]
    ann.put(PATH, {"value": SHOVEL | {"src-uri": URI.replace(SECRET, "other")}})
    statuses = [
        api.request("PUT", PATH, {"value": SEEN}, {"If-Match": etag}).status
        for api, etag in zip((ann, bob), etags, strict=True)
    ]
    assert statuses == [412, 204]


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"reconnect-delay": 7, "prefetch-count": 5},
        {"ack-mode": "on-confirm", "src-delete-after": "never"},
        {"src-uri": MASKED.replace("*", "%2A")},
    ],
)
def test_another_user_may_send_it_back_and_it_stays_its_authors(admin, bob, change):
    bob.put(PATH, {"value": SEEN | change})
    assert stored(admin) == (SHOVEL | change | {"src-uri": URI}, "ann")
    assert bob.get(PATH)["value"]["src-uri"] == MASKED


@pytest.mark.parametrize(
    "change",
    [
        {"src-queue": "payroll"},
        {"dest-queue": "bobs"},
        {"dest-uri": "amqp:///bobs"},
        {"dest-uri": URI},
        {"ack-mode": "no-ack"},
        {"dest-publish-properties": {"reply_to": "bobs"}},
    ],
)
def test_only_those_who_may_read_a_password_put_it_to_another_use(admin, ann, bob, change):
    assert "has another user's passwords" in refusal(bob, SEEN | change)
    assert stored(admin) == (SHOVEL, "ann")
    for api, author in ((ann, "ann"), (admin, "guest")):
        api.put(PATH, {"value": SEEN | change})
        assert stored(admin) == (SHOVEL | change, author)


def test_the_same_holds_for_an_upstream(admin, ann, bob):
    ann.put(UPSTREAM, {"value": {"uri": URI, "exchange": "public"}})
    assert "another user's" in refusal(bob, {"uri": MASKED, "exchange": "payroll"}, UPSTREAM)
    bob.put(UPSTREAM, {"value": {"uri": MASKED, "exchange": "public", "prefetch-count": 1}})
    assert ann.get(UPSTREAM)["value"] == {"uri": URI, "exchange": "public", "prefetch-count": 1}


def test_a_changed_uri_inherits_nothing(embedded, admin, ann, bob):
    changes = [
        ("@/", f"@127.0.0.1:{embedded.port}/"),
        ("//u:", "//v:"),
        ("%2F", "other"),
        ("heartbeat=5", "heartbeat=5&verify=verify_none"),
        (f"password={MASK}", "password=new"),
    ]
    values = [SEEN | {"src-uri": MASKED.replace(*change)} for change in changes]
    values += [SEEN | {"src-uri": [MASKED, MASKED]}, SEEN | {"dest-uri": MASKED}]
    for api in (admin, ann, bob):
        for value in values:
            assert "is new or has changed" in refusal(api, value)
        assert "is new or has changed" in refusal(api, SEEN, "parameters/shovel/%2F/copy")
    assert stored(admin) == (SHOVEL, "ann")


def test_the_uris_of_a_list_keep_each_its_own_password(admin, ann):
    uris = ["amqp://u:1@/a", "amqp://u:2@/a", "amqp://u:3@/b"]
    ann.put(PATH, {"value": SHOVEL | {"src-uri": uris}})
    first, second, third = ann.get(f"{PATH}?secrets=false")["value"]["src-uri"]
    ann.put(PATH, {"value": SHOVEL | {"src-uri": [third, "amqp://", first, second]}})
    assert stored(admin)[0]["src-uri"] == [uris[2], "amqp://", *uris[:2]]


def test_an_export_says_whether_it_holds_secrets_and_can_leave_them_out(admin, ann):
    hashed = admin.get("users/ann")["password_hash"]
    for path in ("definitions", "definitions/%2F"):
        assert admin.get(path)["holds_secrets"] is True
        safe = admin.get(f"{path}?secrets=false")
        assert (safe["holds_secrets"], safe["parameters"][0]["value"]) == (False, SEEN)
        assert not re.search(f"{SECRET}|password_hash", json.dumps(safe))
        outcome = admin.request("POST", path, safe, {"Prefer": "return=representation"}).body
        assert [outcome[key] for key in ("added", "changed", "skipped", "links")] == [[]] * 4
    assert (stored(admin), admin.get("users/ann")["password_hash"]) == ((SHOVEL, "ann"), hashed)
    ann.delete(PATH)
    assert admin.get("definitions/%2F")["holds_secrets"] is False
    assert admin.request("GET", "definitions?secrets=none").status == 400


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"name": "new"}, "is new or has changed"),
        ({"value": SEEN | {"src-uri": MASKED.replace("u:", "v:")}}, "is new or has changed"),
        ({"defined_by": "bob"}, "not for user 'bob'"),
    ],
)
def test_an_import_neither_stores_a_mask_nor_hands_a_password_over(admin, bob, change, reason):
    [entry] = admin.get("definitions/%2F?secrets=false")["parameters"]
    document = {"parameters": [entry | change]}
    [skipped] = admin.post("definitions-preview/%2F", document)["skipped"]
    assert reason in skipped["reason"]
    admin.post("definitions/%2F", document)
    assert stored(admin) == (SHOVEL, "ann")


@pytest.mark.rabbitmq
@pytest.mark.parametrize(("secrets", "password"), [("true", SECRET), ("false", MASK)])
def test_rabbitmq_imports_an_export_with_or_without_secrets(admin, make_site, secrets, password):
    theirs, user = make_site("rabbitmq"), unique("user")
    admin.put(f"vhosts/{theirs.path}")
    admin.add_user(user, "management", theirs.path)
    uri = theirs.uri(login=f"{user}:{SECRET}")
    admin.put(path := f"parameters/federation-upstream/{theirs.path}/up", {"value": {"uri": uri}})
    whole = admin.get(f"definitions?secrets={secrets}")
    whole["users"] = [each for each in whole["users"] if each["name"] == user]  # Tests share guest.
    for target, document in [
        (f"definitions/{theirs.path}", admin.get(f"definitions/{theirs.path}?secrets={secrets}")),
        ("definitions", whole),
    ]:
        theirs.api.post(target, document)
        assert theirs.api.get(path)["value"]["uri"] == uri.replace(SECRET, password)
        theirs.api.delete(path)
    logins = [theirs.api.as_user(f"{user}:{each}").request("GET", "whoami") for each in (user, "")]
    assert [each.status == 200 for each in logins] == [password == SECRET, False]
    theirs.api.delete(f"users/{user}")


def test_no_other_path_tells_a_password(make_daemon):
    options = "--event-exchange=/", "--log-level=debug"
    daemon = make_daemon(*options, management=True).start()
    admin, channel = Management(daemon.management_port), daemon.connect().channel()
    channel.bind(events := channel.queue(), "amq.rabbitmq.event", "#")
    admin.add_user("far", "", "%2F")
    admin.put("users/far", {"password": SECRET, "tags": ""})
    good, bad = (f"{daemon.url_for(user, SECRET)}?password={SECRET}" for user in ("far", "nobody"))
    copier = {"src-uri": good, "src-exchange": "amq.fanout", "dest-uri": good, "dest-queue": "out"}
    admin.put(PATH, {"value": copier | {"dest-add-forward-headers": True}})
    admin.put(UPSTREAM, {"value": {"uri": bad}})
    policy = {"pattern": "^amq.topic$", "definition": {"federation-upstream": "up"}}
    admin.put("policies/%2F/p", policy)
    eventually(lambda: admin.get("shovels")[0]["state"] == "running", "the shovel")
    eventually(lambda: admin.get("federation-links")[0]["failures"], "the upstream to refuse")
    channel.publish("amq.fanout", "", "m")

    export = admin.get("definitions")
    export["parameters"][0]["value"]["dest-uri"] = bad
    paths = "shovels", "federation-links", "connections", "consumers", "queues", "bindings", "audit"
    told = [admin.get(path) for path in (*paths, "/metrics", f"{PATH}/preview")]
    told += [admin.get(f"{UPSTREAM}/preview"), admin.post("definitions-preview", export)]
    told += [channel.fetch("out"), channel.take(events, channel.count(events)), daemon.log]
    assert "parameter.set" in repr(told)
    assert "x-shovelled" in repr(told)
    assert SECRET not in repr(told)


def test_whoever_replaces_a_shovel_does_not_empty_its_queue_with_anothers_login(near, far):
    ann, bob = (near.api.add_user(unique("user"), "policymaker", near.path) for _ in "ab")
    far.api.add_user(name := unique("user"), "", far.path)
    ends = {"src_uri": far.uri(login=f"{name}:{name}"), "src_exchange": "amq.fanout"}
    near.shovel(**ends, dest_queue="anns", dest_predeclared=True, api=ann)
    near.await_link("anns")
    far.fill("amq.fanout", "", 3)
    [queue] = far.queues()

    near.shovel(src_queue="in", dest_queue="bobs", api=bob)

    def errors():
        return [each["error"] for each in near.await_link(state="running")["former_queues"]]

    eventually(lambda: any(errors()), "the former queue's error")
    [error] = errors()
    assert "reached with another user's login" in error
    assert not far.is_bound("amq.fanout", "")
    assert (near.channel().count("bobs"), far.channel().count(queue)) == (0, 3)

    near.shovel(src_queue="in", dest_queue="anns", api=ann)
    near.await_link(forwarded=3)
    near.collect("anns", 3)


def test_a_link_takes_renewed_files_at_its_next_connection_unless_they_are_bad(
    admin, make_daemon, tmp_path, caplog
):
    authority = trustme.CA()
    ca = authority.cert_pem.bytes()
    theirs = Mount(tmp_path / "far", **pair(authority), ca=ca)
    ours = Mount(tmp_path / "near", **pair(authority, b"k3y", common_name="guest"), ca=ca)
    options = *theirs.flags("tls_"), "--tls-port=0", "--tls-login-from=common_name"
    daemon = make_daemon(*options, "--bind=127.0.0.1", management=True).start()
    far = Management(daemon.management_port)
    far.add_user("renewed", "", "%2F")
    cert, key, trusted = ours.paths.values()
    query = f"cacertfile={trusted}&certfile={cert}&keyfile={key}&password=k3y"
    uri = f"amqps://127.0.0.1:{tls_ports(daemon)[0]}?{query}&auth_mechanism=external"
    admin.put(PATH, {"value": SHOVEL | {"dest-uri": uri, "reconnect-delay": 0.02}})
    seen = set()

    def next_login():
        """The user of the link's next connection."""
        new = eventually(
            lambda: [c for c in far.get("connections") if c["name"] not in seen and c["channels"]],
            "the link to connect",
        )[0]
        seen.add(new["name"])
        return new["user"]

    def cut():
        far.request("DELETE", f"connections/username/{far.get('connections')[0]['user']}")

    assert next_login() == "guest"
    ours.update(cert=(renewed := pair(authority, b"k3y", common_name="renewed"))["cert"])
    for _ in range(2):
        cut()
        assert next_login() == "guest"
    assert caplog.text.count("it is not the key of certfile") == 1
    assert f'renewal_failing{{setting="certfile",file="{cert}"}} 1' in admin.get("/metrics")
    ours.update(key=renewed["key"])
    cut()
    assert next_login() == "renewed"
    [expiring] = admin.request("GET", "health/checks/certificate-expiration/9999/years").body[
        "expired"
    ]
    assert expiring["certfile"] == str(cert)
