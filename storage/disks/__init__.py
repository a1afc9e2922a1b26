"""A flat folder of files, on a real disk or in memory, and what to do when it is full."""
