"""The kinds of runtime parameter that define links. What reads them is imported on first use."""

from functools import partial

from leveret.broker.definitions.masks import MASK, passwords_in
from leveret.broker.engine.vhosts.parameters import Component
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.protocol.content.errors import precondition_failed

SHOVEL = "shovel"
UPSTREAM = "federation-upstream"
UPSTREAM_SET = "federation-upstream-set"


def _check(component: str, vhost: VirtualHost, name: str, value: object) -> None:
    from leveret.broker.links.definitions import read_shovel, read_upstream, read_upstream_set

    readers = {SHOVEL: read_shovel, UPSTREAM: read_upstream, UPSTREAM_SET: read_upstream_set}
    readers[component](value)
    if MASK in passwords_in(value):
        raise precondition_failed(f"{MASK} stands for a hidden password, and cannot be one")


def _not_yet_serving(vhost: VirtualHost, name: str) -> None:
    """Links start from what is defined by the time that the broker serves."""


COMPONENTS = {
    name: Component(partial(_check, name), _not_yet_serving, acts_as_author=True)
    for name in (SHOVEL, UPSTREAM, UPSTREAM_SET)
}
