"""Checking an access token, and making a user of it."""

import math
import time
from typing import NamedTuple

import jwt

from leveret.broker.identity.oauth import TokenRefused
from leveret.broker.identity.oauth.claims import Claims, scopes_for, user_name, words
from leveret.broker.identity.oauth.key_ring import KeyRing
from leveret.broker.identity.oauth.keys import Key
from leveret.broker.identity.oauth.scopes import TokenUser
from leveret.broker.server.backend_settings.oauth import MAX_TOKEN_BYTES, ResourceSettings
from leveret.broker.server.tasks import Pace

_MAX_NAME_BYTES = 255
_CLOCK_SKEW_S = 60
"""How far a provider's clock may be ahead. An expiry is given no such grace."""
_LAST_S = 2**40


class Resource(NamedTuple):
    id: str
    settings: ResourceSettings
    keys: KeyRing


class Unverified(NamedTuple):
    header: Claims
    claims: Claims


def peek(token: str) -> Unverified | None:
    """None unless it has the form of a signed JWT. Raises TokenRefused if it is too long."""
    if token.count(".") != 2 or not token.isascii():
        return None
    if len(token) > MAX_TOKEN_BYTES:
        raise TokenRefused(f"it is longer than {MAX_TOKEN_BYTES} bytes")
    try:
        parts = jwt.decode_complete(token, options={"verify_signature": False})
    except (jwt.PyJWTError, RecursionError):
        return None
    return Unverified(parts["header"], parts["payload"])


async def verify(token: str, resources: list[Resource], pace: Pace) -> TokenUser | None:
    """None if it is no token at all. Raises TokenRefused, or BackendError for want of keys."""
    await pace.turn()  # A long token takes milliseconds.
    if (unverified := peek(token)) is None:
        return None
    header, claims = unverified
    resource = _addressed(resources, claims)
    # These come first, so that a token that is of no use causes no reading of keys.
    provider = resource.keys.provider
    if resource.settings.issuer and not provider.is_named(claims.get("iss")):
        raise TokenRefused(
            f"its issuer {claims.get('iss')!r:.200} is not oauth_issuer, or in oauth_other_issuers"
        )
    expires_ms = _check_times(claims, time.time(), must_expire=resource.settings.require_exp)
    key = await _signing_key(header, resource)
    await pace.turn()  # All who waited for one reading of the keys go on together.
    try:
        jwt.api_jws.decode(token, key.material, key.algorithms)
    except jwt.PyJWTError:
        raise TokenRefused("its signature is wrong") from None

    name = user_name(claims, resource.settings)
    if not name.isprintable() or len(name.encode()) > _MAX_NAME_BYTES:
        raise TokenRefused(f"its user's name is unprintable, or over {_MAX_NAME_BYTES} bytes")
    user = TokenUser(name, scopes_for(resource.id, claims, resource.settings), claims)
    # Two providers may each have an alice, and one may let two people choose the same name.
    user.subject = repr((resource.settings.issuer or resource.id, claims.get("sub") or name))
    user.expires_ms = expires_ms
    return user


def _addressed(resources: list[Resource], claims: Claims) -> Resource:
    audience = words(claims.get("aud"))
    chosen = [each for each in resources if each.id in audience]
    chosen = chosen or [each for each in resources if not each.settings.verify_aud]
    if len(chosen) != 1:
        fits = "more than one" if chosen else "no"
        raise TokenRefused(f"its audience {claims.get('aud')!r:.200} fits {fits} resource server")
    return chosen[0]


def _check_times(claims: Claims, now_s: float, *, must_expire: bool) -> int:
    """Returns its expiry, as a principal has it."""
    for name in ("nbf", "iat"):
        if name in claims and _time_s(claims, name) > now_s + _CLOCK_SKEW_S:
            raise TokenRefused(f"it is not valid yet, by its {name}")
    if "exp" not in claims:
        if must_expire:
            raise TokenRefused("it has no expiry, and oauth_require_exp is on")
        return 0
    expires_s = _time_s(claims, "exp")
    if expires_s <= now_s:
        raise TokenRefused(f"it expired {now_s - expires_s:.0f} s ago")
    return expires_s * 1000


def _time_s(claims: Claims, name: str) -> int:
    value = claims[name]
    if type(value) is int or (type(value) is float and math.isfinite(value)):
        return max(0, min(int(value), _LAST_S))
    raise TokenRefused(f"its {name} is not a number")


async def _signing_key(header: Claims, resource: Resource) -> Key:
    algorithm, key_id = header.get("alg"), str(header.get("kid", resource.settings.default_key))
    if algorithm not in resource.keys.algorithms:
        raise TokenRefused(f"its algorithm {algorithm!r:.40} is not allowed")
    key = await resource.keys.find(key_id)
    if key is None:
        unknown = f"its key {key_id!r:.200} is unknown"
        raise TokenRefused(unknown if key_id else "it names no key, and oauth_default_key is unset")
    if algorithm not in key.algorithms:
        raise TokenRefused(f"its algorithm {algorithm} does not fit its key")
    return key
