"""A client for the management API, of Leveret or of RabbitMQ, that hides nothing of HTTP."""

import json
from base64 import b64encode
from contextlib import closing
from http.client import HTTPConnection, HTTPMessage
from typing import Any, NamedTuple

from support.amqp_client import TIMEOUT


class Answer(NamedTuple):
    status: int
    headers: HTTPMessage
    body: Any


class Management:
    """Paths are relative to /api/, unless they start with a slash."""

    def __init__(self, port, login="guest:guest", host="127.0.0.1"):
        self.port, self.login, self.host = port, login, host

    def as_user(self, login):
        return Management(self.port, login, self.host)

    def request(self, method, path, body=None, headers=()):
        sent = {"Content-Type": "application/json"}
        if self.login:
            sent["Authorization"] = f"Basic {b64encode(self.login.encode()).decode()}"
        if not isinstance(body, (bytes, type(None))):
            body = json.dumps(body).encode()
        with closing(HTTPConnection(self.host, self.port, timeout=TIMEOUT)) as connection:
            target = path if path.startswith("/") else f"/api/{path}"
            connection.request(method, target, body, sent | dict(headers))
            response = connection.getresponse()
            text = response.read().decode(errors="replace")
        is_json = text and response.headers.get_content_type() == "application/json"
        return Answer(response.status, response.headers, json.loads(text) if is_json else text)

    def get(self, path):
        return self._succeed("GET", path)

    def put(self, path, body=None):
        return self._succeed("PUT", path, body or {})

    def post(self, path, body=None):
        return self._succeed("POST", path, body or {})

    def delete(self, path):
        return self._succeed("DELETE", path)

    def add_user(self, name, tags, vhost=None, pattern=".*"):
        """Its password is its name. Returns a client that logs in as it."""
        self.put(f"users/{name}", {"password": name, "tags": tags})
        if vhost is not None:
            rights = dict.fromkeys(("configure", "write", "read"), pattern)
            self.put(f"permissions/{vhost}/{name}", rights)
        return self.as_user(f"{name}:{name}")

    def _succeed(self, method, path, body=None):
        answer = self.request(method, path, body)
        assert answer.status < 300, (method, path, answer.status, answer.body)
        return answer.body


def cluster_names(daemon):
    """The name as AMQP's handshake gives it, and as each place in the HTTP API does."""
    api, start = Management(daemon.management_port), daemon.dial().greet()
    names = start.server_properties["cluster_name"], api.get("cluster-name")["name"]
    return {*names, api.get("overview")["cluster_name"]}
