"""Who may lead next, given etcd's state and what each running node claims of its own log."""

from collections.abc import Iterable
from typing import NamedTuple

from leveret.broker.cluster.registry import Claim, ClusterState


class Wait(NamedTuple):
    reason: str


def next_state(
    state: ClusterState, mine: Claim, others: Iterable[Claim], min_in_sync: int, *, has_waited: bool
) -> ClusterState | Wait:
    """The state with this node elected, or why it may not be.

    `has_waited` says that nodes which were started along with this one have had time to claim.
    """
    me = mine.member
    claims = {claim.member: claim for claim in (*others, mine)}
    committed = max(state.committed, *(claim.committed for claim in claims.values()))
    eligible = [c for c in claims.values() if c.member in state.in_sync and c.end >= committed]
    absent = state.names.keys() - claims.keys()

    if not eligible and not absent:  # Every folder in sync has gone back in time.
        eligible, in_sync, committed = list(claims.values()), frozenset({me}), mine.end
    elif me not in state.in_sync:
        return Wait(f"only a node that is in sync may be: {_names(state, state.in_sync)}")
    elif mine.end < committed:
        needed = _names(state, state.names.keys() - {me})
        return Wait(f"this data folder lacks what was committed, so it waits for: {needed}")
    elif (absent & state.in_sync) and not (
        any(claim.is_up_to_date for claim in eligible)
        or (has_waited and len(claims) >= min_in_sync)
    ):
        needed = _names(state, absent & state.in_sync)
        return Wait(f"this node waits to compare its log with those of: {needed}")
    elif state.leader != me and len(state.in_sync) > min_in_sync:
        # The last leader is gone, so confirms need not wait to find that out.
        in_sync = state.in_sync - {state.leader}
    else:
        in_sync = state.in_sync

    highest = max(eligible, key=lambda claim: claim.end)
    if highest.end > mine.end:
        return Wait(f"{highest.name} has a later log, and goes first")
    epoch = max(state.epoch, *(claim.end.epoch for claim in claims.values())) + 1
    return ClusterState(state.cluster, epoch, me, in_sync, state.names | {me: mine.name}, committed)


def _names(state: ClusterState, members: Iterable[str]) -> str:
    return ", ".join(sorted(state.names[member] for member in members))
