"""Users from an LDAP directory, with rights that come from its groups."""
