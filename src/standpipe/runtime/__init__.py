"""The runtime that all pipelines share: specs, connections, the executor and results."""
