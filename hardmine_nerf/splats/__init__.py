"""Gaussian splats: seeded from a trained field, and refined against its photos."""
