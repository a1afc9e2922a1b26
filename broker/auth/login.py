"""Finding out who a client is."""

from collections.abc import Callable
from typing import Final, NamedTuple, final

from mypy_extensions import mypyc_attr

from leveret.broker.auth import passwords
from leveret.broker.auth.principal import Principal
from leveret.broker.auth.users import User
from leveret.protocol.content.errors import ConnectionFault, Reply
from leveret.protocol.content.strings import to_bytes
from leveret.protocol.content.tables import decode_table

EXTERNAL: Final = "EXTERNAL"
ANONYMOUS: Final = "ANONYMOUS"
MECHANISMS: Final = ("PLAIN", "AMQPLAIN", EXTERNAL, ANONYMOUS)
BEARER: Final = "Bearer"
"""HTTP's way to show a token, with no name."""


class LoginRules(NamedTuple):
    """What the settings say of logging in."""

    mechanisms: tuple[str, ...] = MECHANISMS
    loopback_users: tuple[str, ...] = ()
    anonymous_user: str | None = None
    """Whom ANONYMOUS logs in as. Without one, that mechanism is not offered."""
    anonymous_password: str = ""


class Detour(NamedTuple):
    """How a client has come, if this process did not accept it."""

    node: str
    """The one that it has reached."""
    tls: dict[str, str | None]
    """Its session there, as the HTTP API describes one."""


class Handover(NamedTuple):
    """With several shards, one greets a client to learn its virtual host, and another serves it."""

    on_open: Callable[[str], None]
    """Hears that name, once all that comes before the answer is written."""
    is_greeting: bool
    """If so, the connection goes no further, and does not count."""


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
    is_websocket: bool = False
    client_id: str = ""
    """What it calls itself, if it speaks MQTT."""
    detour: Detour | None = None
    handover: Handover | None = None

    def is_greeted(self) -> bool:
        return self.handover is not None and self.handover.is_greeting

    def host(self) -> str:
        remote, arrow, _ = self.name.partition(" -> ")
        return remote.rpartition(":")[0].strip("[]") if arrow else remote


class LoginRefused(ConnectionFault):
    def __init__(self, user: str, reason: str) -> None:
        super().__init__(Reply.ACCESS_REFUSED, reason)
        self.user = user


class CredentialExpired(ConnectionFault):
    def __init__(self) -> None:
        super().__init__(Reply.CONNECTION_FORCED, "credential expired")


@final
class Login:
    """One attempt. It has no password if a certificate has proved the name."""

    def __init__(self, peer: Peer, mechanism: str, name: str, password: str | None) -> None:
        self.peer = peer
        self.mechanism = mechanism
        self.name = name
        self.password = password
        self.renews: Principal | None = None
        """Set if the password is a new secret for one that has logged in."""
        self.on_done: Callable[[], object] | None = None
        self.on_abandon: Callable[[], object] | None = None
        self._outcome: Principal | LoginRefused | None = None

    def is_done(self) -> bool:
        return self._outcome is not None

    def result(self) -> Principal:
        """Once it is done. Raises LoginRefused."""
        outcome = self._outcome
        if isinstance(outcome, LoginRefused):
            raise LoginRefused(outcome.user, outcome.reason)
        assert outcome is not None
        return outcome

    def accept(self, principal: Principal, rules: LoginRules) -> None:
        """Unless it may not connect from where it is."""
        problem = f"user '{principal.name}' can only connect via localhost"
        if self.peer.is_loopback:
            self._end(principal)
        elif principal.name in rules.loopback_users:
            self._end(LoginRefused(principal.name, problem))
        elif principal.loopback_only:
            self._end(LoginRefused(principal.name, f"{problem}. {_GUEST_ADVICE}"))
        else:
            self._end(principal)

    def refuse(self, cause: str = "") -> None:
        cause = cause or f"invalid credentials for user '{self.name}'"
        reason = f"Login was refused using authentication mechanism {self.mechanism}: {cause}"
        self._end(LoginRefused(self.name, reason))

    def abandon(self) -> None:
        """The client has gone."""
        if self.on_abandon is not None:
            self.on_abandon()
        self.on_done = self.on_abandon = None

    def _end(self, outcome: Principal | LoginRefused) -> None:
        on_done, self._outcome = self.on_done, outcome
        self.on_done = self.on_abandon = None
        if on_done is not None:
            on_done()


_GUEST_ADVICE: Final = (
    "For other hosts, start the broker with LEVERET_DEFAULT_USER and LEVERET_DEFAULT_PASS set, "
    "even to guest and guest. In Docker, RABBITMQ_DEFAULT_USER and RABBITMQ_DEFAULT_PASS also work"
)


@mypyc_attr(allow_interpreted_subclasses=True)
class Authenticator:
    """It knows the stored users, and answers at once. The shell's has a chain of backends."""

    def __init__(self, users: dict[str, User], rules: LoginRules) -> None:
        self.users = users
        self.rules = rules

    def begin(self, login: Login) -> None:
        """Accept or refuse it, now or later."""
        user = stored_user(self.users, login.name, login.password)
        if user is None:
            login.refuse()
        else:
            login.accept(user, self.rules)

    def can_renew(self, principal: Principal) -> bool:
        """Whether it logged in with a token."""
        return False

    def clear_cache(self) -> None:
        """Forget all that backends have said."""


def stored_user(users: dict[str, User], name: str, password: str | None) -> User | None:
    user = users.get(name)
    if user is None or password is None:
        return user
    # As in RabbitMQ, a blank password never logs in, even if it is the one that was hashed.
    if password and passwords.matches(password, user.password.hash, user.password.algorithm):
        return user
    return None


def mechanisms(peer: Peer, rules: LoginRules) -> list[str]:
    """Those to offer. A link in this process has no secret to show, whatever is allowed."""
    if peer.user is not None:
        return [EXTERNAL]
    needs = {EXTERNAL: peer.certificate_name, ANONYMOUS: rules.anonymous_user}
    return [name for name in rules.mechanisms if name not in needs or needs[name]]


def sasl_login(peer: Peer, rules: LoginRules, mechanism: str, response: str) -> Login:
    """Read a SASL response, or raise ConnectionFault."""
    if mechanism not in mechanisms(peer, rules):
        raise ConnectionFault(
            Reply.COMMAND_INVALID, f"unknown authentication mechanism '{mechanism}'"
        )
    if mechanism == EXTERNAL:
        return Login(peer, mechanism, peer.certificate_name or "", None)
    if mechanism == ANONYMOUS:
        return Login(peer, mechanism, rules.anonymous_user or "", rules.anonymous_password)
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
    return Login(peer, mechanism, texts[0], texts[1])
