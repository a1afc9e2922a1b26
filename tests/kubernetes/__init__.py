"""The Helm chart: `chart` renders it, and `pods` runs what it renders as local processes."""
