"""Figures of a running broker: rates, and the metrics. Nothing here knows of HTTP."""
