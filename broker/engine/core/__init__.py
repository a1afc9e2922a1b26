"""What all of the engine shares: time, turns, counters and stored definitions."""
