"""Choosing which rays to draw and which samples to learn from."""
