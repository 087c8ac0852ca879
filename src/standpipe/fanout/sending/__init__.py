"""Send validated rows: routes, request batches and checkpoints."""
