"""Fits a tiny network to a material's reflectance."""
