"""The settings whose names begin with `ldap_`."""

import msgspec


class LdapSettings(msgspec.Struct, frozen=True, kw_only=True):
    def __repr__(self) -> str:
        return "LdapSettings(...)"  # They may hold a secret.
