"""Users whom an OAuth 2 provider vouches for, with a signed token that lists their rights."""


class TokenRefused(Exception):
    """The message says why. It may quote a claim, and never the token."""
