"""The kinds of runtime parameter that define links. What reads them is imported on first use."""

from leveret.broker.engine.vhosts.parameters import Component
from leveret.broker.engine.vhosts.vhost import VirtualHost

SHOVEL = "shovel"
UPSTREAM = "federation-upstream"
UPSTREAM_SET = "federation-upstream-set"


def _check_shovel(vhost: VirtualHost, name: str, value: object) -> None:
    from leveret.broker.links.definitions import read_shovel

    read_shovel(value)


def _check_upstream(vhost: VirtualHost, name: str, value: object) -> None:
    from leveret.broker.links.definitions import read_upstream

    read_upstream(value)


def _check_upstream_set(vhost: VirtualHost, name: str, value: object) -> None:
    from leveret.broker.links.definitions import read_upstream_set

    read_upstream_set(value)


def _not_yet_serving(vhost: VirtualHost, name: str) -> None:
    """Links start from what is defined by the time that the broker serves."""


COMPONENTS = {
    SHOVEL: Component(_check_shovel, _not_yet_serving, acts_as_author=True),
    UPSTREAM: Component(_check_upstream, _not_yet_serving, acts_as_author=True),
    UPSTREAM_SET: Component(_check_upstream_set, _not_yet_serving),
}
