"""One HTTP API for several shards. Shard 0 passes requests on, and merges the answers."""
