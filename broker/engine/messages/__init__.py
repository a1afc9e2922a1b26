"""What the broker reads from a message's headers, and the few changes that it makes to one."""
