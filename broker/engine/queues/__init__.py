"""Queues, their consumers, and their optional features. Start at `queue.py`."""
