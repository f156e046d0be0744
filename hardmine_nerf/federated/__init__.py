"""Clients train one field without pooling their photos."""
