"""Several shards in one node. Each is a broker in a process of its own, with some virtual hosts.

The node's first process, its *front*, holds the ports and no data. It has any shard greet a client
to learn its virtual host, and then gives the client to that host's shard. Start at `front.py`.

Shard 0 keeps the *directory* of users, global parameters and placements, and serves HTTP for all.
A virtual host is used only where its placement says, and that changes in one step of shard 0's log:

1. Shard 0 marks the move. The source closes the virtual host, and stores the mark.
2. The target copies it, and reports that only once the copy is committed.
3. Shard 0 names the target as the owner. Only a source that has seen this lets go of its copy.

No placement changes again until the shard that is left over has let go.
"""
