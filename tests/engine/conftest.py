import pytest

from leveret.broker.engine.operations.transaction import Transaction
from support.rig import Rig


@pytest.fixture
def rig():
    """It has a durable classic queue named "dead"."""
    rig = Rig()
    rig.declare("dead")
    return rig


@pytest.fixture
def tx(rig):
    return Transaction(rig.session)


@pytest.fixture(params=["restart", "crash", "spill and restart", "spill and crash"])
def restart(request, rig):
    """Each way to a new start: cleanly or not, and with the messages in the log or in packs."""

    def run(down_ms=0):
        if request.param.startswith("spill"):
            rig.spill()
        getattr(rig, request.param.split()[-1])(down_ms)

    return run


@pytest.fixture(params=["classic", "quorum"])
def either_type(request):
    """The argument for each type of queue that messages are taken from."""
    return {"x-queue-type": request.param}
