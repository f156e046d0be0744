"""Cameras, points, depth maps, the table of training pixels, and where the scene stands."""
