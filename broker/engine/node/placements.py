"""Which shard has each virtual host. Shard 0 decides, and the others keep a copy."""

from typing import Final, NamedTuple, final

from leveret.broker.engine.core.catalog import PLACEMENT, Catalog, Entry, make_key

NOWHERE: Final = -1


class Placement(NamedTuple):
    """Its fields are part of the storage format."""

    shard: int = 0
    """Its owner, or NOWHERE while it is being deleted."""
    target: int = NOWHERE
    """The shard that it is moving to."""
    leftover: int = NOWHERE
    """A shard that must let go of its copy, before anything else is done."""
    stamp: int = 0
    """It tells one step from a later one that looks the same."""

    def is_settled(self) -> bool:
        return self.target == NOWHERE and self.leftover == NOWHERE


_AT_FIRST: Final = Placement()


@final
class Placements:
    """One that is settled on shard 0 has none, so a broker with one shard stores nothing."""

    def __init__(self, catalog: Catalog) -> None:
        self.all: dict[str, Placement] = {}
        self._catalog = catalog

    def of(self, vhost: str) -> Placement:
        return self.all.get(vhost, _AT_FIRST)

    def put(self, vhost: str, placement: Placement) -> None:
        if placement.shard <= 0 and placement.is_settled():
            self.all.pop(vhost, None)
            self._catalog.forget(make_key(PLACEMENT, vhost))
        else:
            self.all[vhost] = placement
            entry: Entry = {"vhost": vhost, **placement._asdict()}
            self._catalog.save(make_key(PLACEMENT, vhost), entry)

    def shards_in_use(self) -> int:
        """The fewest that there may be."""
        return 1 + max([0] + [max(p.shard, p.target, p.leftover) for p in self.all.values()])


def read_placement(entry: Entry) -> Placement:
    return Placement(entry["shard"], entry["target"], entry["leftover"], entry["stamp"])
