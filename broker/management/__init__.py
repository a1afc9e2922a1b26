"""The HTTP API, the web UI and the metrics. Start at `service.py`."""
