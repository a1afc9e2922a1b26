"""Features from a client's side of the socket. tests/engine has their rules in full."""

import pytest


@pytest.fixture
def ch(embedded):
    """Its publishes wait for their confirms."""
    return embedded.connect().channel(confirm=True)
