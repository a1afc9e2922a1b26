"""The settings whose names begin with `oauth_`."""

import ipaddress
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import asdict

from leveret.broker.server.setting_types import Name, SettingsError, about, convert_value

OAUTH = "oauth"
"""The backend's name."""
MAX_TOKEN_BYTES = 32 * 1024
"""It also bounds the number of scopes, and so the work of checking a right."""


class Table(dict[str, Any]):
    """Texts by name. A flag or a variable gives them in JSON."""

    entry: Any = str

    @classmethod
    def parse(cls, value: object) -> Self:
        """Raises ValueError."""
        given = msgspec.json.decode(value) if isinstance(value, str) else value
        return cls(msgspec.convert(given, dict[str, cls.entry], dec_hook=convert_value))  # type: ignore[name-defined]


class PathTable(Table):
    entry = Path

    def __rtruediv__(self, folder: Path) -> Self:
        """As with one path, `folder / table` takes the relative ones from that folder."""
        return type(self)(
            (name, folder / value if isinstance(value, (Path, PathTable)) else value)
            for name, value in self.items()
        )


class ResourceTable(PathTable):
    """The settings that each resource server has of its own, by its id."""

    entry = dict[str, Any]

    @classmethod
    def parse(cls, value: object) -> Self:
        servers = cls()
        for name, given in super().parse(value).items():
            try:
                own = msgspec.convert(given, ResourceSettings, strict=False, dec_hook=convert_value)
            except msgspec.ValidationError as error:
                raise ValueError(f"{error}, for {name!r}") from None
            servers[name] = PathTable((field, getattr(own, field)) for field in given)
        return servers


class ProviderSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Who signs tokens, and how to reach them."""

    issuer: Annotated[str | None, about("The provider's URL, which tokens must name.")] = None
    other_issuers: Annotated[str, about("More that they may name, separated by commas.")] = ""
    jwks_uri: Annotated[str | None, about("The URL of its keys. Unset, it is discovered.")] = None
    signing_keys: Annotated[PathTable | None, about("Key files by key id, in JSON.")] = None
    default_key: Annotated[str, about("The key id for tokens that name none.")] = ""
    algorithms: Annotated[str, about("The only ones to accept, separated by commas.")] = ""
    key_refresh: Annotated[int, about("Seconds between readings of the keys.", ge=1)] = 300
    discovery_path: Annotated[str, about("Where the issuer describes itself.")] = (
        ".well-known/openid-configuration"
    )
    discovery_params: Annotated[Table | None, about("A query for that, in JSON.")] = None
    authorization_endpoint: Annotated[str | None, about("In place of the discovered one.")] = None
    token_endpoint: Annotated[str | None, about("In place of the discovered one.")] = None
    end_session_endpoint: Annotated[str | None, about("In place of the discovered one.")] = None
    tls_ca: Annotated[Path | None, about("The authorities that sign its certificate.")] = None
    tls_verify: Annotated[bool, about("Check the provider's certificate.")] = True

    def may_call(self, url: str) -> bool:
        """Whoever could alter the answers could sign tokens, so plain HTTP is for loopback."""
        try:
            parts = urlsplit(url)
            if not parts.hostname or parts.port == 0 or "@" in parts.netloc:
                return False
            if parts.scheme != "http":
                return parts.scheme == "https"
            is_open = not self.tls_verify or parts.hostname == "localhost"
            return is_open or ipaddress.ip_address(parts.hostname).is_loopback
        except ValueError:
            return False

    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"  # They may hold a secret.


class ResourceSettings(ProviderSettings, frozen=True, kw_only=True):
    """What the tokens for one audience mean, and how the web UI gets one."""

    verify_aud: Annotated[bool, about("Require the resource server's id as audience.")] = True
    require_exp: Annotated[bool, about("Refuse tokens that never expire.")] = True
    scope_prefix: Annotated[
        str | None, about("What scopes begin with, or '' for nothing. Unset, the id and a dot.")
    ] = None
    scope_aliases: Annotated[Table | None, about("The scopes of each role, in JSON.")] = None
    additional_scopes_key: Annotated[
        str, about("More claims that hold scopes, separated by spaces.")
    ] = ""
    resource_server_type: Annotated[
        str | None, about("The type of the rich authorization requests to read.")
    ] = None
    preferred_username_claims: Annotated[
        str, about("Claims that name the user, ahead of sub, separated by commas.")
    ] = ""

    ui_client_id: Annotated[str, about("The web UI's client id. Turns its login on.")] = ""
    ui_client_secret: Annotated[str, about("Its secret, if it has one.", secret=True)] = ""
    ui_scopes: Annotated[str, about("The scopes that it asks for.")] = "openid profile"
    ui_label: Annotated[str, about("The provider's name, for the login button.")] = ""
    ui_issuer: Annotated[str | None, about("Where it logs in, if not at the issuer.")] = None
    ui_discovery_url: Annotated[str | None, about("Where that describes itself.")] = None
    ui_authorization_params: Annotated[
        Table | None, about("More parameters for the authorization endpoint, in JSON.")
    ] = None
    ui_token_params: Annotated[
        Table | None, about("More parameters for the token endpoint, in JSON.")
    ] = None

    def provider(self) -> ProviderSettings:
        return ProviderSettings(**{name: getattr(self, name) for name in _PROVIDER})

    def check(self, subject: str) -> None:
        if not any(getattr(self, name) for name in _KEY_SOURCES):
            raise SettingsError(
                f"{subject} needs oauth_issuer, oauth_jwks_uri or oauth_signing_keys"
            )
        if self.other_issuers and not (self.issuer or self.ui_issuer):
            raise SettingsError(f"oauth_other_issuers of {subject} needs oauth_issuer")
        if self.ui_client_id and not (self.issuer or self.ui_issuer):
            raise SettingsError(f"oauth_ui_client_id of {subject} needs oauth_issuer")
        for name in _URLS:
            if (url := getattr(self, name)) is not None and not self.may_call(url):
                raise SettingsError(
                    f"oauth_{name} of {subject} must be a URL with no login in it, "
                    "and https unless it is on loopback"
                )


class OAuthSettings(ResourceSettings, frozen=True, kw_only=True):
    resource_server_id: Annotated[Name | None, about("The audience of the tokens.")] = None
    resource_servers: Annotated[
        ResourceTable | None,
        about("More audiences, each with the oauth settings that differ, in JSON.", secret=True),
    ] = None
    ui_passwords: Annotated[bool, about("Offer the password form beside the provider.")] = True

    def resources(self) -> dict[str, ResourceSettings]:
        """By id. Raises SettingsError."""
        own: dict[str, Any] = {self.resource_server_id: {}} if self.resource_server_id else {}
        resources = {}
        for name, given in (own | (self.resource_servers or {})).items():
            values = {field: getattr(self, field) for field in ResourceSettings.__struct_fields__}
            if any(source in given for source in _KEY_SOURCES):  # It has a provider of its own.
                values |= asdict(ProviderSettings())
            resources[name] = ResourceSettings(**values | given)
            resources[name].check(f"the resource server {name!r}")
        if not resources:
            raise SettingsError(
                "OAuth 2 needs oauth_resource_server_id, the audience of its tokens"
            )
        return resources


_PROVIDER = ProviderSettings.__struct_fields__
_KEY_SOURCES = ("issuer", "jwks_uri", "signing_keys")
_URLS = (
    *("issuer", "jwks_uri", "ui_issuer", "ui_discovery_url"),
    *("authorization_endpoint", "token_endpoint", "end_session_endpoint"),
)
