"""Backing up a running broker, and restoring a folder. `storage/backup.py` has the file itself."""
