"""One router for each type of exchange. A router indexes bindings, and finds those that match."""
