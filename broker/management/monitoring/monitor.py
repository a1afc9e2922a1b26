"""What is known of one running broker, beyond its engine."""

from collections.abc import Iterable

from leveret.broker.engine.queues.queue import Queue
from leveret.broker.engine.vhosts.vhost import VirtualHost
from leveret.broker.links.service import Links
from leveret.broker.management.monitoring.contents import Remembered
from leveret.broker.management.monitoring.rates import Rates
from leveret.broker.server.certificates import CertificateFile
from leveret.broker.server.node_stats import NodeStats
from leveret.broker.server.server import Member, Server
from leveret.broker.server.shard import Director


def queues_of(vhosts: Iterable[VirtualHost]) -> list[Queue]:
    return [queue for vhost in vhosts for queue in vhost.queues.values()]


class Monitor:
    def __init__(self, server: Server, links: Links) -> None:
        self.server = server
        self.links = links
        self.node_name = server.settings.name_of_node()
        self.rates = Rates(server.runtime.hub, self.follower_stats)
        self.head_timestamps: Remembered = {}

    def director(self) -> Director | None:
        """On the first of several shards."""
        shard = self.server.runtime.shard
        return shard.director() if shard else None

    def certificates(self) -> list[CertificateFile]:
        """Those in use. A link's authorities are left out, as any policymaker may choose those."""
        of_links = [each for link in self.links for each in link.certificates()]
        return self.server.certificates.in_use() + [c for c in of_links if not c.is_of_authorities]

    def members(self) -> list[Member]:
        """A cluster's nodes, the leader first. A wiped node hides the member that it once was."""
        members = self.server.members() if self.server.members else []
        ranked = sorted(members, key=lambda each: (each.is_leader, each.is_connected))
        by_name = {each.name: each for each in ranked}
        return sorted(by_name.values(), key=lambda each: (not each.is_leader, each.name))

    def follower_stats(self) -> dict[str, NodeStats]:
        """By name, of those that report them."""
        return {each.name: each.stats for each in self.members() if each.stats is not None}
