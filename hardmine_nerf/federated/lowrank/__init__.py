"""The published federated NeRF of Holden et al., on low-rank MLPs."""
