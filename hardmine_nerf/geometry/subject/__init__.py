"""The object that the cameras circle, apart from its surroundings and from the surface that it stands on."""

from hardmine_nerf.geometry.subject.record import Plane, Subject

__all__ = ["Plane", "Subject"]
