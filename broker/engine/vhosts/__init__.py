"""Virtual hosts, which hold the queues and exchanges, with their policies and limits."""
