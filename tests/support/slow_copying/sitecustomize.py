"""On a daemon's PYTHONPATH, makes a follower stand still for 3 s as it takes in a large batch."""

import time

from leveret.broker.cluster.follower import Follower
from leveret.broker.cluster.wire import Records

_LARGE_BYTES = 32 << 20
_act_on = Follower._act_on


async def _act_slowly(follower, message):
    if isinstance(message, Records) and len(message.data) > _LARGE_BYTES:
        time.sleep(3)  # noqa: ASYNC251
    await _act_on(follower, message)


Follower._act_on = _act_slowly
