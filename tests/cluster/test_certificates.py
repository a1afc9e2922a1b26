"""Certificates are renewed on followers, between nodes and towards etcd."""

import re
import ssl
from urllib.request import urlopen

import pytest
import trustme

from support.amqp_client import TIMEOUT
from support.certificates import ONLY_ON_HANGUP, Mount, hang_up, pair, shown_on, tls_ports
from support.cluster import fill, patiently, read
from support.etcd import Etcd

pytestmark = pytest.mark.cluster


def issued_by(authority):
    files = pair(authority, b"phrase")
    return files | {"ca": authority.cert_pem.bytes(), "key_password_file": b"phrase\n"}


def test_nodes_change_authority_and_elect_a_leader_while_the_files_are_bad(make_cluster, tmp_path):
    mount, authority = Mount(tmp_path, **issued_by(trustme.CA())), trustme.CA()
    options = *mount.flags("cluster_tls_"), *mount.flags("tls_"), "--tls-refresh-interval=20"
    ports = "--tls-port=0", "--metrics-tls-port=0", "--bind=127.0.0.1"
    cluster = make_cluster(*options, *ports).start()
    first, epoch = cluster.leader(), cluster.state()["epoch"]
    follower = cluster.others(first)[0]
    _, https, metrics = tls_ports(follower)

    mount.update(**(renewed := issued_by(authority)))
    for node in cluster.nodes:
        patiently(lambda node=node: node.log.count("] renewed ") == 3, "every context to renew")
    for port in (https, metrics, follower.cluster_port, first.cluster_port):
        assert shown_on(port) == renewed["cert"]
    trusting = ssl.create_default_context(cadata=renewed["ca"].decode())
    with urlopen(f"https://127.0.0.1:{metrics}/metrics", None, TIMEOUT, context=trusting) as page:
        watched = re.findall(r'expiry_timestamp_seconds\{setting="(\w+)"', page.read().decode())
    assert sorted(watched) == ["cluster_tls_ca", "cluster_tls_cert", "tls_ca", "tls_cert"]
    fill(first, "kept")
    assert (cluster.state()["epoch"], cluster.in_sync()) == (epoch, ["a", "b", "c"])
    assert follower.log.count(f"following {first.name} in epoch") == 1

    mount.update(cert=b"", ca=b"")
    assert first.stop() == 0
    second = cluster.leader(besides=first)
    fill(second, "needs a follower")
    assert read(second) == ["kept", "needs a follower"]
    assert {shown_on(port) for port in tls_ports(second)} == {renewed["cert"]}


def test_etcd_is_reached_with_the_new_files_at_the_next_connection(make_cluster, tmp_path):
    old, new = trustme.CA(), trustme.CA()
    theirs = Mount(tmp_path / "etcd", **pair(new), ca=new.cert_pem.bytes())
    ours = Mount(tmp_path / "node", **issued_by(old))
    cert, key, ca = theirs.paths.values()
    serving = f"--cert-file={cert}", f"--key-file={key}", f"--trusted-ca-file={ca}"
    ctl = f"--cacert={ca}", f"--cert={cert}", f"--key={key}"
    with Etcd(tmp_path, *serving, "--client-cert-auth", scheme="https", ctl_options=ctl) as etcd:
        options = *ours.flags("etcd_"), "--min-in-sync=1", ONLY_ON_HANGUP
        cluster = make_cluster(*options, etcd=etcd.start(), size=1)
        node = cluster.nodes[0].start()
        patiently(lambda: "CERTIFICATE_VERIFY_FAILED" in node.log, "it to doubt etcd")
        ours.update(**issued_by(new))
        hang_up(node)
        assert cluster.leader() is node
