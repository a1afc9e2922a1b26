"""The types, frames and messages of AMQP 1.0. Start at `values.py`, and then `sections.py`."""
