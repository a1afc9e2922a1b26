"""The arguments of queues and exchanges: which are allowed, and what they come to."""
