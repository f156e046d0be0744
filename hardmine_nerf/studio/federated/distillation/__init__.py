"""federated-nerf with --pipeline.aggregation distil."""
