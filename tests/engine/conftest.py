import pytest

from support.rig import Rig


@pytest.fixture
def rig():
    """It has a durable classic queue named "dead"."""
    rig = Rig()
    rig.declare("dead")
    return rig
