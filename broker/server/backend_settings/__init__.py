"""The settings of each backend that logs users in. `Settings` holds them as groups."""
