"""A mirrored cluster: one leader serves, and ships its log to followers that can take over.

etcd holds the epoch and the set of in-sync members, and a position is committed once all of that
set have synced it. While disks keep what they have synced, safety rests on three rules, and on no
clock:

1. Only a member of the set is elected, by a compare-and-swap that also raises the epoch. It stops
   acknowledging the old leader first, so that one can commit nothing that the new one lacks.
2. A leader waits for a joining member before proposing it, and for a departing one until etcd has
   removed it. So whoever etcd lists has everything that was committed.
3. A follower gives up only what its leader's log does not have.

A folder that is put back from an older copy is listed without having everything. Three more rules
deal with that. They compare logs by the epoch of their last leader, and then by position.

4. etcd and every folder record a point that is committed, and a log that ends before one is not
   elected. Only once every node has shown that it falls short does the highest of them lead.
5. A node that has not been up to date since it started compares its log with the others' before
   it campaigns, and nobody campaigns against a higher log in the set.
6. A node never gives up what it knows was committed. It stops rather than follow a leader that
   lacks it.

The lease and the timeouts decide only how soon someone takes over. Start at `node.py`, and see
`election.py` for rules 4 and 5.
"""
