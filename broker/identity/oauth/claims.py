"""Finding a user's name and scopes among a token's claims, wherever its provider puts them."""

from collections.abc import Iterator, Mapping

from leveret.broker.auth.principal import CONFIGURE, READ, WRITE
from leveret.broker.identity.oauth.scopes import Wildcard
from leveret.broker.server.backend_settings.oauth import ResourceSettings
from leveret.broker.server.setting_types import split_list

Claims = Mapping[str, object]

_USUAL_PLACES = ("scope", "authorization.permissions.scopes")
"""The second is that of UMA's requesting party tokens, which Keycloak issues."""
_USUAL_NAMES = ("sub", "client_id")
_TAGS = frozenset({"administrator", "management", "monitoring", "policymaker"})


def user_name(claims: Claims, settings: ResourceSettings) -> str:
    names = map(claims.get, (*split_list(settings.preferred_username_claims), *_USUAL_NAMES))
    return next((name for name in names if name and isinstance(name, str)), "unknown")


def scopes_for(resource_id: str, claims: Claims, settings: ResourceSettings) -> set[str]:
    """Those that have the resource server's prefix, without it."""
    found: set[str] = set()
    for path in (*_USUAL_PLACES, *settings.additional_scopes_key.split()):
        for value in _values_at(claims, path):
            if isinstance(value, dict):  # It has the scopes of each resource server.
                found.update(f"{resource_id}.{each}" for each in words(value.get(resource_id)))
            else:
                found.update(words(value))
    aliases: Mapping[str, str] = settings.scope_aliases or {}
    for alias in found & aliases.keys():
        found.update(aliases[alias].split())
    for request in _listed(claims.get("authorization_details")):
        kind = settings.resource_server_type
        if kind and isinstance(request, dict) and request.get("type") == kind:
            found.update(f"{resource_id}.{each}" for each in _requested(resource_id, request))
    prefix = _prefix(resource_id, settings)
    return {scope.removeprefix(prefix) for scope in found if scope.startswith(prefix)}


def words(value: object) -> list[str]:
    """A claim may be a list of texts, or one text with spaces between them."""
    return value.split(" ") if isinstance(value, str) else _texts(value)


def _prefix(resource_id: str, settings: ResourceSettings) -> str:
    if settings.scope_prefix is None:
        return f"{resource_id}."
    return "" if settings.scope_prefix == "''" else settings.scope_prefix  # No variable is empty.


def _values_at(claims: Claims, path: str) -> list[object]:
    """A path leads through every member of a list. Auth0's claims have dots in their names."""
    if path in claims:
        return [claims[path]]
    values: list[object] = [claims]
    for name in path.split("."):
        tables = (each for value in values for each in _listed(value) if isinstance(each, dict))
        values = [table[name] for table in tables if name in table]
    return values


def _requested(resource_id: str, request: Claims) -> Iterator[str]:
    """The scopes that a rich authorization request (RFC 9396) comes to."""
    actions = set(_texts(request.get("actions")))
    for location in _texts(request.get("locations")):
        place = dict(part.split(":", 1) for part in location.split("/") if ":" in part)
        names = {place[kind] for kind in ("queue", "exchange") if kind in place} or {"*"}
        if len(names) == 1 and _is_ours(place.get("cluster", ""), resource_id):
            subject = f"{place.get('vhost', '*')}/{names.pop()}/{place.get('routing-key', '*')}"
            yield from (f"{right}:{subject}" for right in actions & {CONFIGURE, WRITE, READ})
            yield from (f"tag:{tag}" for tag in actions & _TAGS)


def _is_ours(cluster: str, resource_id: str) -> bool:
    try:
        return Wildcard(cluster, {}).matches(resource_id)
    except ValueError:
        return False


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _texts(value: object) -> list[str]:
    return [each for each in _listed(value) if isinstance(each, str)]
