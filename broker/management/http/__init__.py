"""The way of a request from its port to a handler, and of the answer back."""
