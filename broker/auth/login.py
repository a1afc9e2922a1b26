"""Finding out who a client is."""

from typing import Final, NamedTuple

from leveret.broker.auth import passwords
from leveret.broker.auth.users import User
from leveret.protocol.content.errors import ConnectionFault, Reply
from leveret.protocol.content.strings import to_bytes
from leveret.protocol.content.tables import decode_table

EXTERNAL: Final = "EXTERNAL"
ANONYMOUS: Final = "ANONYMOUS"
MECHANISMS: Final = ("PLAIN", "AMQPLAIN", EXTERNAL, ANONYMOUS)


class LoginRules(NamedTuple):
    """What the settings say of logging in."""

    mechanisms: tuple[str, ...] = MECHANISMS
    loopback_users: tuple[str, ...] = ()
    anonymous_user: str | None = None
    """Whom ANONYMOUS logs in as. Without one, that mechanism is not offered."""
    anonymous_password: str = ""


class Peer(NamedTuple):
    """What the transport knows of a client."""

    name: str
    """Both ends, as in "10.0.0.7:50312 -> 10.0.0.1:5672"."""
    is_loopback: bool
    certificate_name: str | None = None
    """The name in its TLS certificate, if it showed one that was verified."""
    user: User | None = None
    """Whom it acts for, if it is a link inside this very process."""
    is_tls: bool = False
    only_queue: str | None = None
    """Where all that it publishes goes, if it is a link that fills one queue."""

    def host(self) -> str:
        remote, arrow, _ = self.name.partition(" -> ")
        return remote.rpartition(":")[0].strip("[]") if arrow else remote


class LoginRefused(ConnectionFault):
    def __init__(self, user: str, reason: str) -> None:
        super().__init__(Reply.ACCESS_REFUSED, reason)
        self.user = user


def mechanisms(peer: Peer, rules: LoginRules) -> list[str]:
    """Those to offer. A link in this process has no secret to show, whatever is allowed."""
    if peer.user is not None:
        return [EXTERNAL]
    needs = {EXTERNAL: peer.certificate_name, ANONYMOUS: rules.anonymous_user}
    return [name for name in rules.mechanisms if name not in needs or needs[name]]


def log_in(
    users: dict[str, User], peer: Peer, rules: LoginRules, mechanism: str, response: str
) -> User:
    """Check a SASL response, or raise ConnectionFault."""
    if mechanism not in mechanisms(peer, rules):
        raise ConnectionFault(
            Reply.COMMAND_INVALID, f"unknown authentication mechanism '{mechanism}'"
        )
    if peer.user is not None:
        return peer.user
    if mechanism == EXTERNAL:
        name = peer.certificate_name or ""
        return _admit(users.get(name), name, peer, rules, mechanism)
    if mechanism == ANONYMOUS:
        name, password = rules.anonymous_user or "", rules.anonymous_password
    else:
        name, password = _credentials(mechanism, response)
    return log_in_with_password(users, peer, rules, name, password, mechanism)


def log_in_with_password(
    users: dict[str, User],
    peer: Peer,
    rules: LoginRules,
    name: str,
    password: str,
    mechanism: str = "PLAIN",
) -> User:
    user = users.get(name)
    # As in RabbitMQ, a blank password never logs in, even if it is the one that was hashed.
    if user and not (
        password and passwords.matches(password, user.password_hash, user.hashing_algorithm)
    ):
        user = None
    return _admit(user, name, peer, rules, mechanism)


def _credentials(mechanism: str, response: str) -> tuple[str, str]:
    if mechanism == "PLAIN":
        fields: list[object] = list(response.split("\0")[1:])
    else:
        table = decode_table(to_bytes(response))
        fields = [table.get("LOGIN"), table.get("PASSWORD")]
    texts = [field for field in fields if isinstance(field, str)]
    if len(texts) != 2:
        raise ConnectionFault(
            Reply.SYNTAX_ERROR, f"the {mechanism} response does not hold a user and a password"
        )
    return texts[0], texts[1]


def _admit(user: User | None, name: str, peer: Peer, rules: LoginRules, mechanism: str) -> User:
    if user is None:
        raise LoginRefused(
            name,
            f"Login was refused using authentication mechanism {mechanism}: "
            f"invalid credentials for user '{name}'",
        )
    if name in rules.loopback_users and not peer.is_loopback:
        raise LoginRefused(name, f"user '{name}' can only connect via localhost")
    if user.loopback_only and not peer.is_loopback:
        raise LoginRefused(
            name,
            f"user '{name}' can only connect via localhost. For other hosts, start the "
            "broker with LEVERET_DEFAULT_USER and LEVERET_DEFAULT_PASS set, even to guest and "
            "guest. In Docker, RABBITMQ_DEFAULT_USER and RABBITMQ_DEFAULT_PASS also work",
        )
    return user
