"""The settings whose names begin with `oauth_`."""

import msgspec


class OAuthSettings(msgspec.Struct, frozen=True, kw_only=True):
    def __repr__(self) -> str:
        return "OAuthSettings(...)"  # They may hold a secret.
