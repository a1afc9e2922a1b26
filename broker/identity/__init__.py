"""The backends that say who a client is and what it may do, and the chain that tries them."""
