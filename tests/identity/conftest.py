from contextlib import ExitStack

import pytest

from support.auth_service import AuthService
from support.embedded import Embedded


@pytest.fixture
def service():
    with AuthService() as running:
        yield running


@pytest.fixture
def start(caplog):
    """Starts embedded brokers with the HTTP API, given their settings."""
    with ExitStack() as brokers:
        yield lambda **settings: brokers.enter_context(Embedded(management=True, **settings))
    assert not [record for record in caplog.get_records("call") if record.exc_info]
