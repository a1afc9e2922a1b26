"""The settings whose names begin with `auth_http_`."""

import msgspec


class HttpBackendSettings(msgspec.Struct, frozen=True, kw_only=True):
    def __repr__(self) -> str:
        return "HttpBackendSettings(...)"  # They may hold a secret.
