"""Applying definitions, all or none.

They are first rehearsed on a copy of the node's topology. So they meet the very checks that a
client or an administrator would, and the real node is touched only once all have passed.
"""

from collections.abc import Callable, Iterator
from typing import Any

from msgspec.structs import replace

from leveret.broker.auth import passwords
from leveret.broker.auth.passwords import Password
from leveret.broker.auth.users import User, full_permissions
from leveret.broker.definitions import schema
from leveret.broker.definitions.masks import unmasked
from leveret.broker.definitions.outcomes import Action, Outcome, compare, state_of
from leveret.broker.definitions.policy_fit import check_policies
from leveret.broker.definitions.reading import Definition, DefinitionsError, Writer
from leveret.broker.definitions.rehearsal import copy_topology
from leveret.broker.engine.arguments.queue_types import CLASSIC, queue_type
from leveret.broker.engine.core.resource import Resource
from leveret.broker.engine.node.node import Node
from leveret.broker.engine.operations import admin
from leveret.broker.engine.operations.session import Session
from leveret.broker.engine.vhosts.parameters import needs_stored_author
from leveret.broker.engine.vhosts.policies import OPERATOR_POLICY, POLICY
from leveret.broker.engine.vhosts.quotas import LIMITS, VHOST_LIMITS
from leveret.protocol.content.errors import AmqpError, precondition_failed
from leveret.protocol.content.strings import short_string
from leveret.protocol.content.tables import Table, encode_table

CheckUserChange = Callable[[Node, User, list[str], Password | None], None]
"""Takes a user's new tags and password, and raises AmqpError to refuse them."""

_RESERVED = "amq."
_FEDERATION = "federation: "
"""How the names of a link's queue and exchange begin, on its upstream."""
_OBJECT_KEYS = ("definition", "-args", "-properties")
"""How those of a parameter's keys end whose values are objects."""


class _Skipped(Exception):
    """An entry that is left out, and why."""


class Import:
    """Its steps are generators, for a caller that pauses between them."""

    def __init__(
        self,
        node: Node,
        definitions: list[Definition],
        importer: str = "",
        check_user_change: CheckUserChange = lambda *_: None,
    ) -> None:
        """`importer` is the user who asks for it, or "" for the broker's own definitions file."""
        self.rehearsed = node
        """After the rehearsal, a copy of the node as it will be."""
        self._node = node
        self._definitions = _in_order(node, [e for e in definitions if _is_for(node, e.entry)])
        self._users = {e.entry.name for e in definitions if isinstance(e.entry, schema.UserEntry)}
        """Only shard 0 takes these, so another may not have them yet."""
        self._importer = importer
        self._check_user_change = check_user_change

    def run(self, warnings: list[str]) -> Iterator[None]:
        """Rehearse and apply, for a node that nothing else changes. Raises DefinitionsError."""
        for _ in self.rehearse():
            yield
        for outcome in self.apply():
            if outcome.action is Action.SKIP:
                warnings.append(outcome.warning())
            yield

    def rehearse(self) -> Iterator[Outcome | None]:
        """What would become of each entry. Raises DefinitionsError, and changes nothing."""
        self.rehearsed = yield from copy_topology(self._node)
        for definition in self._definitions:
            yield self._put(self.rehearsed, definition)

    def apply(self) -> Iterator[Outcome]:
        """After a rehearsal, it fails only if the node was changed during a pause."""
        for done, definition in enumerate(self._definitions):
            try:
                yield self._put(self._node, definition)
            except DefinitionsError as error:
                place = f"the broker changed meanwhile, so the import stopped after entry {done}"
                raise DefinitionsError(place, str(error)) from None

    def _put(self, node: Node, definition: Definition) -> Outcome:
        entry = definition.entry
        before = state_of(node, entry)
        try:
            self._change(node, definition)
        except _Skipped as reason:
            return Outcome(definition, Action.SKIP, reason=str(reason))
        except AmqpError as error:
            raise DefinitionsError(definition.place, error.reason) from None
        return compare(definition, before, state_of(node, entry))

    def _change(self, node: Node, definition: Definition) -> None:
        match entry := definition.entry:
            case schema.UserEntry():
                _user(node, entry, definition.password, self._check_user_change)
            case schema.VhostEntry():
                _vhost(node, entry)
            case schema.PermissionEntry(user=user, vhost=vhost, write=write, read=read):
                admin.set_permissions(
                    node, user, vhost, configure=entry.configure, write=write, read=read
                )
            case schema.TopicPermissionEntry(user=user, vhost=vhost, write=write, read=read):
                admin.set_topic_permissions(
                    node, user, vhost, entry.exchange, write=write, read=read
                )
            case schema.GlobalParameterEntry():
                value = _table(entry.value) if entry.name == "cluster_tags" else entry.value
                node.global_parameters.put(entry.name, value)
            case schema.ParameterEntry():
                self._parameter(node, entry, definition.writer)
            case schema.PolicyEntry():
                _policy(node, entry)
            case schema.ExchangeEntry():
                _exchange(node, entry)
            case schema.QueueEntry():
                _queue(node, entry, definition.writer)
            case schema.BindingEntry():
                _binding(node, entry, definition.writer)
            case _:
                raise TypeError(f"no import for {type(entry).__name__}")

    def _parameter(self, node: Node, entry: schema.ParameterEntry, writer: Writer) -> None:
        """A masked password is the stored one, unless that would show it to another user."""
        parameters = _session(node, entry).vhost.parameters
        stored = parameters.of(entry.component).get(entry.name)
        try:
            whole = replace(entry, value=unmasked(entry.value, stored))
        except AmqpError as error:
            raise _Skipped(error.reason) from None
        author = self._author(node, whole, writer)
        is_handed_over = author != parameters.author(entry.component, entry.name)
        if whole.value != entry.value and is_handed_over and not has_all_rights(node, author):
            raise _Skipped(f"its passwords are masked, and those here are not for user '{author}'")
        _parameter(node, whole, author)

    def _author(self, node: Node, entry: schema.ParameterEntry, writer: Writer) -> str:
        """With whose rights a link is to run. The importer's are never lent to another's link."""
        parameters, named = _session(node, entry).vhost.parameters, entry.defined_by
        if not parameters.acts_as_author(entry.component):
            return self._importer
        if named:
            if named not in node.users and named not in self._users:
                raise _Skipped(f"there is no user '{named}', with whose rights it would run")
            return named
        existing = parameters.of(entry.component).get(entry.name)
        author = parameters.author(entry.component, entry.name)
        if existing == entry.value:
            return author
        if named is None and writer is Writer.LEVERET:
            raise _Skipped("this export does not say with whose rights it ran; add 'defined_by'")
        if named is None and author:
            return author
        if self._importer and self._importer not in node.users:
            raise precondition_failed(f"{needs_stored_author(self._importer)}; add 'defined_by'")
        return self._importer


def _is_for(node: Node, entry: schema.BaseEntry) -> bool:
    """Each shard takes what is in its own virtual hosts, and shard 0 takes all the rest."""
    if isinstance(entry, schema.VhostEntry | schema.ScopedEntry):
        vhost = entry.name if isinstance(entry, schema.VhostEntry) else entry.vhost or ""
        return node.placements.of(vhost).shard == node.shard and not node.is_closed(vhost)
    return node.shard == 0


def _in_order(node: Node, definitions: list[Definition]) -> list[Definition]:
    """By section, but with administrators first and links last.

    So one administrator can replace another, and no link declares a queue before the file does.
    """
    kinds = list(schema.SECTIONS.values())
    links = {name for name, component in node.components.items() if component.acts_as_author}
    users = [each.entry for each in definitions if isinstance(each.entry, schema.UserEntry)]
    administrators = {user.name for user in users if "administrator" in _tags(user)}

    def rank(definition: Definition) -> int:
        match definition.entry:
            case schema.UserEntry(name=name) if name in administrators:
                return -1
            case schema.ParameterEntry(component=component) if component in links:
                return len(kinds)
        return kinds.index(type(definition.entry))

    return sorted(definitions, key=rank)


def _user(
    node: Node, entry: schema.UserEntry, prepared: Password | None, check_change: CheckUserChange
) -> None:
    existing, tags = node.users.get(entry.name), _tags(entry)
    current = existing.password if existing else None
    password = prepared or passwords.choose(entry.given(), node.hashing_algorithm, current)
    if existing is not None:
        if password is not None and passwords.is_same(password, existing.password):
            password = None
        if password is not None or set(tags) != set(existing.tags):
            check_change(node, existing, tags, password)
    admin.put_user(node, entry.name, tags, password)
    if entry.limits is not None:
        admin.set_user_limits(node, entry.name, _table(entry.limits))


def _tags(entry: schema.UserEntry) -> list[str]:
    return split_tags(entry.tags) or (["administrator"] if entry.administrator else [])


def _vhost(node: Node, entry: schema.VhostEntry) -> None:
    for metadata in filter(None, (entry, entry.metadata)):
        vhost = admin.put_vhost(
            node,
            entry.name,
            description=metadata.description,
            tags=None if metadata.tags is None else split_tags(metadata.tags),
            default_queue_type=schema.type_name(metadata.default_queue_type),
            protected_from_deletion=metadata.protected_from_deletion,
        )
    if entry.limits:
        vhost.parameters.put(VHOST_LIMITS, LIMITS, _table(entry.limits))


def _parameter(node: Node, entry: schema.ParameterEntry, author: str) -> None:
    value = entry.value
    if entry.component in (POLICY, OPERATOR_POLICY, VHOST_LIMITS):
        value = _table(value)
    if isinstance(value, dict):
        value = value | {key: _table(value[key]) for key in value if key.endswith(_OBJECT_KEYS)}
    _session(node, entry).vhost.parameters.put(entry.component, entry.name, value, author)


def _policy(node: Node, entry: schema.PolicyEntry) -> None:
    value = {
        "pattern": entry.pattern,
        "apply-to": entry.apply_to,
        "definition": _table(entry.definition),
        "priority": entry.priority,
    }
    _session(node, entry).vhost.parameters.put(POLICY, entry.name, value)


def _exchange(node: Node, entry: schema.ExchangeEntry) -> None:
    session = _session(node, entry)
    existing = session.vhost.exchanges.get(entry.name)
    if existing is not None and (not entry.name or entry.name.startswith(_RESERVED)):
        return
    _declare(
        entry,
        existing,
        lambda: session.declare_exchange(
            entry.name,
            entry.type,
            _table(entry.arguments),
            durable=entry.durable,
            auto_delete=entry.auto_delete,
            internal=entry.internal,
        ),
    )


def _queue(node: Node, entry: schema.QueueEntry, writer: Writer) -> None:
    session, arguments = _session(node, entry), _table(entry.arguments)
    if arguments.get("x-queue-type") == schema.UNDEFINED:
        del arguments["x-queue-type"]
    kind = schema.type_name(entry.type)
    if kind is not None and not kind == CLASSIC == session.vhost.default_queue_type:
        arguments.setdefault("x-queue-type", kind)
    existing = session.vhost.queues.get(entry.name)
    _declare(
        entry,
        existing,
        lambda: session.declare_queue(
            entry.name,
            arguments,
            durable=entry.durable,
            exclusive=False,
            auto_delete=entry.auto_delete,
        ),
    )
    if existing is None and writer in (Writer.RABBITMQ, Writer.RABBITMQCTL):
        declared = queue_type({"x-queue-type": session.vhost.default_queue_type} | arguments)
        check_policies(session.vhost, entry.name, declared)


def _declare(
    entry: schema.ResourceEntry, existing: Resource | None, declare: Callable[[], object]
) -> None:
    if not entry.name or entry.name.startswith(_RESERVED):
        raise _Skipped("only the broker gives such names")
    short_string(entry.name)
    try:
        declare()
    except AmqpError as error:
        if existing is None:
            raise
        raise _Skipped(f"the one that exists is kept: {error.reason}") from None


def _binding(node: Node, entry: schema.BindingEntry, writer: Writer) -> None:
    session, kind, name = _session(node, entry), entry.destination_type, entry.destination
    if not entry.source:
        raise _Skipped("the default exchange takes no bindings")
    vhost = session.vhost
    destinations = vhost.queues if kind == "queue" else vhost.exchanges
    for end, known in ((entry.source, vhost.exchanges), (name, destinations)):
        if end in known:
            continue
        if end.startswith((_RESERVED, _FEDERATION)):
            raise _Skipped(f"there is no '{end}' here")
        if writer is Writer.RABBITMQCTL and known is vhost.queues:
            raise _Skipped(f"there is no queue '{end}', as when it was an exclusive one")
        if writer is Writer.RABBITMQCTL:
            raise precondition_failed(
                f"there is no exchange '{end}'; rabbitmqctl exports no internal exchanges, "
                "so add it, or export through the HTTP API"
            )
    short_string(entry.routing_key)
    session.bind(entry.source, kind, name, entry.routing_key, _table(entry.arguments))


def _session(node: Node, entry: schema.ScopedEntry) -> Session:
    if entry.vhost is None:
        raise precondition_failed("it names no vhost, as in the export of a single one")
    vhost = admin.find_vhost(node, entry.vhost)
    return Session(vhost, definitions_user(entry.vhost), keeps_names=True)


def definitions_user(vhost: str) -> User:
    """Whoever writes the broker's definitions can grant any right, and so has them all."""
    user = User("definitions")
    user.tags = ["administrator", "impersonator"]
    user.permissions[vhost] = full_permissions()
    return user


def has_all_rights(node: Node, author: str) -> bool:
    """Whether a parameter's author is an administrator, or the broker's own definitions file."""
    user = node.users.get(author)
    return not author or (user is not None and "administrator" in user.tags)


def split_tags(tags: schema.Tags) -> list[str]:
    words = tags.split(",") if isinstance(tags, str) else tags
    return [word.strip() for word in words if word.strip()]


def _table(value: Any) -> Table:
    try:
        table = dict(value or {})
        encode_table(table)
    except (TypeError, ValueError, AttributeError):
        raise precondition_failed("expected an object of names and values") from None
    return table
