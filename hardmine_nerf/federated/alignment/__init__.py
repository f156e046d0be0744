"""Brings the clients into one frame and one scene space."""
