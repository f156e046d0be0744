"""The object that the cameras circle, apart from its surroundings and from the surface that it stands on.

The outer parts of the field's depth maps give the supporting plane. The maps then vote on a grid, and a minimum cut
decides which of its surface cells are the object's.
"""

from hardmine_nerf.geometry.subject.record import Plane, Subject

__all__ = ["Plane", "Subject"]
