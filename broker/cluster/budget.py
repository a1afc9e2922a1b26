"""How often a leader may write to etcd only to record that more is committed.

etcd keeps every write until it is compacted, which by default is never. So this is a token bucket:
a burst of traffic is recorded promptly, and traffic that goes on only once a minute.
"""

import math

_SPACING_S = 0.1
_BURST = 300
_REFILL_S = 60.0


class WriteBudget:
    def __init__(self) -> None:
        self._taken_s = self._empty_s = -math.inf

    def take(self, now_s: float) -> bool:
        """Spend one write, if one may be made now."""
        empty_s = max(self._empty_s, now_s - _BURST * _REFILL_S) + _REFILL_S
        if now_s < max(self._taken_s + _SPACING_S, empty_s):
            return False
        self._taken_s, self._empty_s = now_s, empty_s
        return True
