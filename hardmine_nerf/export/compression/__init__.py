"""Quantises a field's table to fit a file."""
