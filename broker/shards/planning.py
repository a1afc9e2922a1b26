"""Which nodes are to hold each shard, and which of those is to lead it.

Neither answer matters for safety, which each shard's own elections see to. Every node works them
out from the same keys in etcd, and each step is small, so a disagreement soon passes.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple


class ShardView(NamedTuple):
    """By the nodes' names."""

    holders: frozenset[str]
    in_sync: frozenset[str]
    leader: str | None = None


def next_holders(
    shards: Sequence[ShardView], live: set[str], gone: set[str], replicas: int
) -> list[frozenset[str]]:
    """A node is dropped only once `replicas` others are in sync. Those that are `gone` have been
    away for long enough to be replaced.
    """
    plan = [set(shard.holders) for shard in shards]
    loads = Counter(name for holders in plan for name in holders)

    def by_load(name: str) -> tuple[int, str]:
        return loads[name], name

    for shard, holders in zip(shards, plan, strict=True):
        while len(holders - gone) < replicas and live - holders:
            holders.add(idlest := min(live - holders, key=by_load))
            loads[idlest] += 1
        staying = holders - gone
        if len(holders) > replicas <= len(staying) and staying <= live & shard.in_sync:
            holders.remove(busiest := max(holders & gone or holders, key=by_load))
            loads[busiest] -= 1
    if live and all(
        len(h) == replicas and h <= s.in_sync for s, h in zip(shards, plan, strict=True)
    ):
        idlest, busiest = min(live, key=by_load), max(live, key=by_load)
        if loads[busiest] - loads[idlest] > 1:
            next(h for h in plan if busiest in h and idlest not in h).add(idlest)
    return [frozenset(holders) for holders in plan]


def preferred_leaders(shards: Sequence[ShardView], live: set[str]) -> list[str | None]:
    """As even as can be, with as few changes as that takes."""
    able = [sorted(shard.holders & shard.in_sync & live) for shard in shards]
    plan = [shard.leader if shard.leader in able[n] else None for n, shard in enumerate(shards)]
    loads = Counter(plan)
    for number, names in enumerate(able):
        if plan[number] is None and names:
            plan[number] = min(names, key=loads.__getitem__)
            loads[plan[number]] += 1
    while moves := _relief(plan, able):
        for number, name in moves.items():
            plan[number] = name
    return plan


def _relief(plan: list[str | None], able: list[list[str]]) -> dict[int, str]:
    """The shortest chain of handovers from a node to one that leads at least two fewer."""
    loads = Counter(name for name in plan if name is not None)
    for busy in sorted(loads, key=lambda name: (-loads[name], name)):
        chains: dict[str, dict[int, str]] = {busy: {}}
        for name in (reached := [busy]):
            if loads[name] < loads[busy] - 1:
                return chains[name]
            for number in reversed([n for n, leader in enumerate(plan) if leader == name]):
                for other in sorted(set(able[number]) - chains.keys(), key=lambda n: (loads[n], n)):
                    chains[other] = chains[name] | {number: other}
                    reached.append(other)
    return {}
