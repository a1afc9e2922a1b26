"""Which backends there are, and the settings whose names begin with `auth_`, that choose them."""

from typing import Annotated, NamedTuple

import msgspec

from leveret.broker.auth.principal import INTERNAL
from leveret.broker.server.setting_types import SettingsError, about, split_list


class BackendKind(NamedTuple):
    factory: str
    """A `Backend`, which takes the `Settings` and `Certificates`. It is imported only if used."""
    rabbitmq_name: str
    """As in rabbit_auth_backend_NAME, the module, and rabbitmq_auth_backend_NAME, the plugin."""


BACKENDS: dict[str, BackendKind] = {
    "http": BackendKind("leveret.broker.identity.http:HttpBackend", "http"),
    "ldap": BackendKind("leveret.broker.identity.ldap.backend:LdapBackend", "ldap"),
    "oauth": BackendKind("leveret.broker.identity.oauth.backend:OAuthBackend", "oauth2"),
}
"""All but the internal one."""


class Step(NamedTuple):
    """The names of two backends, which are mostly the same."""

    authentication: str
    authorization: str

    def __str__(self) -> str:
        return "+".join(dict.fromkeys(self))


class ChainSettings(msgspec.Struct, frozen=True, kw_only=True):
    backends: Annotated[
        str, about("Who logs users in, in order and separated by commas, as in internal,http.")
    ] = INTERNAL
    cache: Annotated[str, about("The backends whose logins are remembered for a while.")] = ""
    cache_ttl: Annotated[
        int, about("Milliseconds to remember those, and any backend's grants, for.", ge=0)
    ] = 15_000
    cache_refusals: Annotated[bool, about("Remember those backends' refusals too.")] = False
    failure_delay: Annotated[
        int, about("The most milliseconds that repeated failures slow a login by.", ge=0, le=60_000)
    ] = 2000

    def __post_init__(self) -> None:
        known = [INTERNAL, *sorted(BACKENDS)]
        if not self.names() or not self.names() <= set(known):
            raise SettingsError(
                f"auth_backends takes one or more of {', '.join(known)}, or pairs such as "
                f"http+internal, and not {self.backends!r}"
            )
        if strays := set(split_list(self.cache)) - (self.names() - {INTERNAL}):
            raise SettingsError(
                f"auth_cache takes backends of auth_backends other than internal, "
                f"and not {min(strays)!r}"
            )

    def steps(self) -> list[Step]:
        pairs = [each.partition("+") for each in split_list(self.backends)]
        return [Step(one.strip(), (other if plus else one).strip()) for one, plus, other in pairs]

    def names(self) -> set[str]:
        return {name for step in self.steps() for name in step}
