from contextlib import ExitStack

import pytest

from support.shards import Sharded


@pytest.fixture
def make_node(tmp_path_factory):
    """Makes nodes, not yet started. Takes `Sharded`'s arguments."""
    with ExitStack() as nodes:
        yield lambda *options, **settings: nodes.enter_context(
            Sharded(tmp_path_factory.mktemp("node"), *options, **settings)
        )


@pytest.fixture
def node(make_node):
    """It has the virtual hosts /, a and b, on shards 0, 1 and 2."""
    node = make_node().start()
    for name in "ab":
        node.api.put(f"vhosts/{name}")
    return node
