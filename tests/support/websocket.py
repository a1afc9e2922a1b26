"""The client's side of a WebSocket, as bytes."""

from wsproto import Connection, ConnectionType


def upgrade_request(path="/ws", host="localhost", **headers):
    fields = {
        "Host": host,
        "Upgrade": "websocket",
        "Connection": "Upgrade",
        "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
        "Sec-WebSocket-Version": "13",
        **{name.replace("_", "-"): value for name, value in headers.items()},
    }
    lines = [f"GET {path} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items())]
    return "\r\n".join([*lines, "", ""]).encode()


def frames(*events):
    client = Connection(ConnectionType.CLIENT)
    return b"".join(map(client.send, events))


def events_in(data):
    """What a server sent after its response."""
    return list(Connection(ConnectionType.CLIENT, trailing_data=bytes(data)).events())
