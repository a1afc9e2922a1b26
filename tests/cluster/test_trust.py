"""Whom a node talks to: the secret, TLS between nodes, and TLS and a login for etcd."""

import re
import socket
import time
from contextlib import closing, suppress

import pytest
import trustme

from support.amqp_client import TIMEOUT, eventually
from support.cluster import RELAY_HOST, SECRET, fill, read
from support.etcd import Etcd, three_members

pytestmark = pytest.mark.cluster

ETCD_LOGIN = {"LEVERET_ETCD_USER": "mq", "LEVERET_ETCD_PASSWORD": "pw-1"}


@pytest.fixture
def issue(tmp_path_factory):
    """Makes a certificate, by default from a new authority: the files `ca`, `cert` and `key`."""

    def run(host="127.0.0.1", authority=None, **names):
        authority, folder = authority or trustme.CA(), tmp_path_factory.mktemp("tls")
        leaf = authority.issue_cert(host, **names)
        pems = {"ca": authority.cert_pem, "cert": leaf.cert_chain_pems[0]}
        for name, pem in (pems | {"key": leaf.private_key_pem}).items():
            pem.write_to_path(folder / name)
        return {name: folder / name for name in ("ca", "cert", "key")}

    return run


def flags(prefix, files):
    return [f"--{prefix}-{name}={path}" for name, path in files.items()]


def demanding_certificates(files):
    """The options and settings of an `Etcd` that serves TLS, and only to these files' authority."""
    pair = f"--cert-file={files['cert']}", f"--key-file={files['key']}"
    demands = "--client-cert-auth", f"--trusted-ca-file={files['ca']}"
    ctl = [f"--cacert={files['ca']}", f"--cert={files['cert']}", f"--key={files['key']}"]
    return [*pair, *demands], {"scheme": "https", "ctl_options": ctl}


def assert_survives_a_failover(cluster):
    fill(cluster.start().leader(), "a message to keep")
    assert cluster.leader().stop() == 0
    assert read(cluster.leader()) == ["a message to keep"]


def assert_kept_out(cluster, node, complaint):
    eventually(lambda: re.search(complaint, node.log), f"{complaint!r} in its log")
    assert node.name not in cluster.in_sync()
    assert not node.is_leader


@pytest.mark.parametrize("env", [{}, {"LEVERET_CLUSTER_SECRET": ""}], ids=["unset", "empty"])
def test_there_is_no_cluster_without_a_secret(make_cluster, env):
    [node] = make_cluster(size=1).nodes
    node.env = env
    assert node.run() != 0
    assert "LEVERET_CLUSTER_SECRET" in node.log


def test_a_node_with_the_wrong_secret_gets_nothing(cluster):
    fill(cluster.leader(), "for members only")
    stranger = cluster.add()
    stranger.env["LEVERET_CLUSTER_SECRET"] = "not the secret of this cluster"
    assert_kept_out(cluster, stranger.start(), "secret is not the same")
    files = [path for path in stranger.data_dir.iterdir() if not path.is_socket()]
    assert not any(b"for members only" in file.read_bytes() for file in files)


@pytest.mark.parametrize("tls", [False, True])
def test_what_crosses_the_network(make_cluster, issue, tls):
    options = flags("cluster-tls", issue(RELAY_HOST)) if tls else []
    cluster = make_cluster(*options, relayed=True)
    carried = bytearray()
    for relay in cluster.relays:
        relay.tap = carried.extend
    assert_survives_a_failover(cluster)
    assert (b"a message to keep" in carried) is not tls
    assert SECRET.encode() not in carried
    assert SECRET not in cluster.etcd.ctl("get", "--prefix", cluster.prefix)
    assert all(SECRET not in node.log for node in cluster.nodes)


def test_a_leader_with_an_unknown_certificate_is_not_followed(make_cluster, issue):
    cluster = make_cluster(*flags("cluster-tls", issue()), size=2).start()
    assert_kept_out(cluster, cluster.add(*flags("cluster-tls", issue())).start(), "CERTIFICATE")


def test_a_message_of_many_writes_crosses_tls_whole(make_cluster, issue):
    cluster = make_cluster(*flags("cluster-tls", issue())).start()
    first, large = cluster.leader(), "0123456" * 3_000_000
    fill(first, "before", large, "after")
    first.kill()
    assert read(cluster.leader()) == ["before", large, "after"]


def test_beyond_loopback_tls_is_needed_unless_waived(make_cluster):
    cluster = make_cluster("--cluster-bind=0.0.0.0", "--min-in-sync=1", size=1)
    [node] = cluster.nodes
    assert node.run() != 0
    assert "needs TLS" in node.log
    node.options.append("--cluster-plaintext")
    assert cluster.start().leader() is node


@pytest.mark.parametrize(
    "noise",
    [b"GET / HTTP/1.1\r\n\r\n", bytes(8), (3).to_bytes(8, "big") + b"\xc1ab", b""],
    ids=["http", "empty", "garbled", "silence"],
)
def test_a_stray_caller_on_the_cluster_port_is_dropped(make_cluster, noise):
    cluster = make_cluster("--min-in-sync=1", size=1).start()
    address = "127.0.0.1", cluster.leader().cluster_port
    with closing(socket.create_connection(address, TIMEOUT)) as caller:
        caller.sendall(noise)
        with suppress(ConnectionResetError):
            while caller.recv(1024):
                pass
    cluster.add()
    assert cluster.start().in_sync() == ["a", "b"]


def test_etcd_over_tls_with_client_certificates(make_cluster, issue, tmp_path):
    files = issue()
    options, settings = demanding_certificates(files)
    with Etcd(tmp_path, *options, **settings) as etcd:
        cluster = make_cluster(*flags("etcd", files), etcd=etcd.start())
        assert_survives_a_failover(cluster)
        doubter = cluster.add(f"--etcd-ca={issue()['ca']}")
        assert_kept_out(cluster, doubter.start(), "CERTIFICATE")


def test_etcd_with_a_login_that_reaches_only_the_prefix(make_cluster, own_etcd):
    cluster = make_cluster("--etcd-user=mq", etcd=own_etcd, env={"LEVERET_ETCD_PASSWORD": "pw-1"})
    own_etcd.require_login("mq", "pw-1", cluster.prefix)
    assert_survives_a_failover(cluster)

    own_etcd.kill()  # It forgets the tokens that it gave out.
    own_etcd.start()
    assert_survives_a_failover(cluster)

    mistaken = cluster.add()
    mistaken.env["LEVERET_ETCD_PASSWORD"] = "pw-2"
    assert_kept_out(cluster, mistaken.start(), "authentication failed")
    assert "pw-2" not in mistaken.log


@pytest.mark.parametrize("hung", ["in use", "next in turn", "etcd's leader"])
def test_a_hung_etcd_member_costs_no_election_while_tokens_expire(
    make_cluster, issue, tmp_path, hung
):
    files = issue()
    options, settings = demanding_certificates(files)
    # Unlike etcd's simple tokens, these expire however often they are used.
    tokens = f"--auth-token=jwt,priv-key={files['key']},sign-method=ES256,ttl=2s"
    with three_members(tmp_path, *options, tokens, "--bcrypt-cost=4", **settings) as members:
        members.sort(key=Etcd.is_leader)
        victim = members[["in use", "next in turn", "etcd's leader"].index(hung)]
        urls = ",".join(member.url for member in members)
        well = next(member for member in members if member is not victim)
        cluster = make_cluster(*flags("etcd", files), f"--etcd={urls}", etcd=well, env=ETCD_LOGIN)
        well.require_login("mq", "pw-1", cluster.prefix)
        leader, epoch = cluster.start().leader(), cluster.state()["epoch"]

        victim.pause()
        well.await_health()  # etcd's own election has no bound.
        follower = cluster.followers()[0]
        for number in range(len(members)):  # Enough new tokens to go round every member.
            expired_s = time.monotonic() + 3
            while time.monotonic() < expired_s:
                assert leader.is_leader
                time.sleep(0.1)
            follower.kill()  # The leader must write to etcd before it can confirm.
            fill(leader, str(number))
            cluster.start()
        assert cluster.state()["epoch"] == epoch

        leader.kill()
        assert read(cluster.leader()) == ["0", "1", "2"]


def test_the_log_says_why_etcd_refuses_a_certificate(make_cluster, issue, tmp_path):
    authority = trustme.CA()
    files = issue(authority=authority)
    options, settings = demanding_certificates(files)
    with three_members(tmp_path, *options, **settings) as members:
        urls = ",".join(member.url for member in members)
        cluster = make_cluster(f"--etcd={urls}", etcd=members[0], env=ETCD_LOGIN, size=0)
        members[0].require_login("mq", "pw-1", cluster.prefix)
        refused = {
            "CommonName of client": issue(authority=authority, common_name="mq"),
            "alert (bad certificate|unknown ca)": issue() | {"ca": files["ca"]},
        }
        for reason, certificate in refused.items():
            node = cluster.add(*flags("etcd", certificate)).start()
            assert_kept_out(cluster, node, reason)
            node.kill()
