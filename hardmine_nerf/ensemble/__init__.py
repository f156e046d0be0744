"""Trains many small models at once, and prunes them while the batch grows (Bitterli et al.)."""
