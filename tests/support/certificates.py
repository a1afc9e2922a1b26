"""Certificates that are mounted and renewed as in Kubernetes, and a look at what a port shows."""

import os
import re
import signal
import socket
import ssl
from itertools import count

import trustme
from cryptography.hazmat.primitives import serialization

from support.amqp_client import TIMEOUT, eventually

ONLY_ON_HANGUP = "--tls-refresh-interval=86400000"


class Mount:
    """Files that are links through `..data`, which an update swaps. All have one size and time."""

    def __init__(self, folder, **contents):
        self.folder = folder
        self.paths = {name: folder / name for name in contents}
        self._contents, self._versions = {}, count()
        self.update(**contents)
        for name, path in self.paths.items():
            path.symlink_to(f"..data/{name}")

    def update(self, **contents):
        self._contents |= contents
        version = self.folder / f"..{next(self._versions)}"
        version.mkdir(parents=True)
        for name, content in self._contents.items():
            (version / name).write_bytes(content.ljust(4096, b"\n"))
            os.utime(version / name, (1e9, 1e9))
        (self.folder / "..next").symlink_to(version.name)
        (self.folder / "..next").replace(self.folder / "..data")

    def settings(self, prefix):
        return {prefix + name: path for name, path in self.paths.items()}

    def flags(self, prefix):
        return [f"--{key.replace('_', '-')}={path}" for key, path in self.settings(prefix).items()]


def pair(authority, password=None, host="127.0.0.1", **details):
    """A new `cert` and its `key`, in PEM."""
    issued = authority.issue_cert(host, **details)
    key = issued.private_key_pem.bytes()
    if password:
        pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        locked = serialization.BestAvailableEncryption(password)
        key = serialization.load_pem_private_key(key, None).private_bytes(pem, pkcs8, locked)
    return {"cert": b"".join(each.bytes() for each in issued.cert_chain_pems), "key": key}


def shown_on(port):
    """The certificate with which a port answers, in PEM."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with (
        socket.create_connection(("127.0.0.1", port), TIMEOUT) as plain,
        context.wrap_socket(plain) as stream,
    ):
        return ssl.DER_cert_to_PEM_cert(stream.getpeercert(binary_form=True)).encode()


def tls_ports(daemon):
    return [int(port) for port in re.findall(r"TLS (?:\(SSL\) )?listener on \S+:(\d+)", daemon.log)]


def hang_up(daemon):
    """Return once it has looked at its files."""
    earlier = daemon.log.count("after SIGHUP")
    daemon.process.send_signal(signal.SIGHUP)
    eventually(lambda: daemon.log.count("after SIGHUP") > earlier, "the answer to SIGHUP")


def login_by_certificate(folder, user):
    """A broker's settings, and the context of a client whose certificate names this user."""
    authority, context = trustme.CA(), ssl.create_default_context()
    cert, ca = folder / "cert.pem", folder / "ca.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(cert)
    authority.cert_pem.write_to_path(ca)
    authority.configure_trust(context)
    authority.issue_cert("client", common_name=user).configure_cert(context)
    return {"tls_cert": cert, "tls_ca": ca, "tls_login_from": "common_name"}, context
