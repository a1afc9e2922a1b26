import pytest

from leveret.broker.management.app import ROUTES
from leveret.broker.management.sharding.routing import across_shards


def test_a_route_must_say_which_shards_answer_it():
    assert len([across_shards(route) for route in ROUTES]) == len(ROUTES)
    with pytest.raises(LookupError, match="/api/novelties"):
        across_shards(ROUTES[0]._replace(path="/api/novelties"))
