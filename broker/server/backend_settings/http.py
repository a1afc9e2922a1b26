"""The settings whose names begin with `auth_http_`."""

import re
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from leveret.broker.server.setting_types import SettingsError, about, split_list

PATHS = ("user_path", "vhost_path", "resource_path", "topic_path")
_URL = re.compile(r"https?://([^\s/?#@]*@)?([\w.-]+|\[[\da-fA-F:.]+\])(:\d{1,5})?([/?][^\s#]*)?")


class HttpBackendSettings(msgspec.Struct, frozen=True, kw_only=True):
    user_path: Annotated[str | None, about("The URL that checks a login.")] = None
    vhost_path: Annotated[str | None, about("The one for access to a virtual host.")] = None
    resource_path: Annotated[str | None, about("The one for a queue or an exchange.")] = None
    topic_path: Annotated[str | None, about("The one for a topic's routing key.")] = None
    method: Annotated[Literal["get", "post"], about("How to ask them: get or post.")] = "post"
    request_timeout: Annotated[int, about("Milliseconds to wait for an answer.", ge=1)] = 15_000
    connection_timeout: Annotated[int, about("Milliseconds to connect in.", ge=1)] = 15_000
    tls_ca: Annotated[Path | None, about("Who signs their certificates, if not the usual.")] = None
    tls_cert: Annotated[Path | None, about("A client certificate to show to them.")] = None
    tls_key: Annotated[Path | None, about("Its private key, unless in the same file.")] = None
    tls_key_password: Annotated[str | None, about("That key's password.", secret=True)] = None
    tls_verify: Annotated[bool, about("Check their certificates.")] = True
    tls_server_name: Annotated[str | None, about("The name to expect, if not the URL's.")] = None
    tls_versions: Annotated[str, about("The versions to accept.")] = "1.2,1.3"

    def __post_init__(self) -> None:
        for name in PATHS:
            if (url := getattr(self, name)) is not None and not _URL.fullmatch(url):
                raise SettingsError(f"auth_http_{name} must be an http:// or https:// URL")
        if self.tls_cert is None and (self.tls_key or self.tls_key_password):
            raise SettingsError("auth_http_tls_key and its password need auth_http_tls_cert")
        if not set(split_list(self.tls_versions) or [""]) <= {"1.2", "1.3"}:
            raise SettingsError("auth_http_tls_versions takes one or both of 1.2, 1.3")

    def __repr__(self) -> str:
        return "HttpBackendSettings(...)"  # They may hold a secret.
