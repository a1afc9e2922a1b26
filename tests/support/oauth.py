"""Signing tokens, and a provider on loopback whose every answer a test can choose."""

import json
import ssl
import threading
import time
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import jwt
import trustme
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from leveret.broker.server.certificates import Certificates

DISCOVERY = "/realm/.well-known/openid-configuration"
KEYS = "/realm/keys"
EVERYTHING = "rabbitmq.configure:*/* rabbitmq.read:*/*/* rabbitmq.write:*/*/*"
ADMINISTRATOR = f"{EVERYTHING} rabbitmq.tag:administrator"
CERTIFICATES = Certificates()
"""Shared, since the system's authorities are slow to load."""


@cache
def private_key(name):
    return rsa.generate_private_key(65537, 2048)


def public_pem(key):
    spelling = serialization.PublicFormat.SubjectPublicKeyInfo
    return key.public_key().public_bytes(serialization.Encoding.PEM, spelling)


def public_jwk(name, **more):
    key = private_key(name).public_key()
    return jwt.algorithms.RSAAlgorithm.to_jwk(key, as_dict=True) | {"kid": name} | more


def sign(claims=(), *, kid="one", key=None, algorithm="RS256", **more):
    """A token for alice that may do everything for an hour. A claim that is None is left out."""
    usual = {"sub": "alice", "aud": "rabbitmq", "scope": EVERYTHING, "exp": int(time.time()) + 3600}
    given = {name: v for name, v in (usual | dict(claims) | more).items() if v is not None}
    headers = {"kid": kid} if kid else {}
    return jwt.api_jws.encode(
        json.dumps(given).encode(), key or private_key(kid), algorithm, headers
    )


class Issuer:
    """`pages` has each path's JSON, or bytes, or status, or a function of the form that gives one.

    Given a folder, it speaks TLS, and writes its authority there as `ca_file`.
    """

    def __init__(self, tls_folder=None):
        self.requests = []
        """The path, the form and the headers of each."""
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.issuer = self
        if tls_folder is not None:
            authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert("localhost").configure_cert(context)
            self.ca_file = tls_folder / f"ca-{self._server.server_port}.pem"
            authority.cert_pem.write_to_path(self.ca_file)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        origin = "https://localhost" if tls_folder else "http://127.0.0.1"
        self.url = f"{origin}:{self._server.server_port}/realm"
        endpoints = ("authorization", "token", "revocation", "end_session")
        described = {f"{name}_endpoint": f"{self.url}/{name}" for name in endpoints}
        self.pages = {DISCOVERY: described | {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}}
        self.publish("one")

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def publish(self, *names):
        self.pages[KEYS] = {"keys": [public_jwk(name) for name in names]}

    def sign(self, claims=(), **more):
        return sign({"iss": self.url} | dict(claims), **more)

    def count(self, path):
        return sum(each == path for each, *_ in self.requests)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer = self.server.issuer
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()))
        issuer.requests.append((self.path, form, self.headers))
        page = issuer.pages.get(self.path, 404)
        page = page(form) if callable(page) else page
        status, page = page if isinstance(page, tuple) else (200, page)
        status, page = (page, b"") if isinstance(page, int) else (status, page)
        body = page if isinstance(page, bytes) else json.dumps(page).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Location", f"{issuer.url}/elsewhere")
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass
