"""A small ray tracer: four shapes, one sun, shadows, highlights and one mirror bounce.

Points, directions and linear colours are float32 arrays of shape (3, rays); with the long axis last, numpy's inner
loops run over rays instead of over three coordinates.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating]
Triple = tuple[float, float, float]
Texture = Callable[[Array], Array]

_LIFT = 2e-3  # Secondary rays start this far off the surface, or rounding makes it shadow itself.


def column(*values: float) -> Array:
    return np.array(values, dtype=np.float32)[:, None]


def dot(a: Array, b: Array) -> Array:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def unit(vectors: Array) -> Array:
    return vectors / np.sqrt(dot(vectors, vectors) + 1e-20)


@dataclass(frozen=True)
class Material:
    albedo: Texture  # Of points in the shape's own frame.
    gloss: float = 0.3
    mirror: float = 0.0
    metal: bool = False  # Metals tint what they reflect.


class Shape(ABC):
    """A solid placed at `centre`, tilted about x and then turned about z (radians). Subclasses work in its frame."""

    def __init__(self, material: Material, centre: Triple, size: Triple, turn: float = 0, tilt: float = 0) -> None:
        self.material, self.centre, self.size = material, column(*centre), size
        c, s, ct, st = np.cos(turn), np.sin(turn), np.cos(tilt), np.sin(tilt)
        self.axes = np.array([[c, -s * ct, s * st], [s, c * ct, -c * st], [0, st, ct]], dtype=np.float32)

    @property
    @abstractmethod
    def reach(self) -> float:
        """Radius of a bounding sphere."""

    @abstractmethod
    def intersect(self, origins: Array, directions: Array) -> Array:
        """Distance at which each ray enters; negative, infinite or NaN for a miss."""

    @abstractmethod
    def outward(self, points: Array) -> Array:
        """Surface normals, of any length."""


class Sphere(Shape):
    """`size` holds the three radii."""

    @property
    def reach(self) -> float:
        return max(self.size)

    def intersect(self, origins: Array, directions: Array) -> Array:
        o, d = origins / column(*self.size), directions / column(*self.size)
        a, b = dot(d, d), dot(o, d)
        return (-b - np.sqrt(b * b - a * (dot(o, o) - 1))) / a

    def outward(self, points: Array) -> Array:
        return points / column(*self.size) ** 2


class Box(Shape):
    """`size` holds the three half lengths."""

    @property
    def reach(self) -> float:
        return float(np.linalg.norm(self.size))

    def intersect(self, origins: Array, directions: Array) -> Array:
        near_faces = -np.copysign(column(*self.size), directions)
        enter = ((near_faces - origins) / directions).max(axis=0)
        return np.where(enter < ((-near_faces - origins) / directions).min(axis=0), enter, np.inf)

    def outward(self, points: Array) -> Array:
        # Bending the normals near the edges makes them catch the light like a bevel.
        return np.sign(points) * np.maximum(np.abs(points) - column(*self.size) + 0.02, 0)


class Cone(Shape):
    """A capped cone or cylinder along z; `size` holds the bottom radius, the top radius and half the height."""

    @property
    def reach(self) -> float:
        return float(np.hypot(max(self.size[:2]), self.size[2]))

    def intersect(self, origins: Array, directions: Array) -> Array:
        (x, y, z), (dx, dy, dz), (bottom, top, half) = origins, directions, self.size
        slope = (top - bottom) / (2 * half)
        radius, growth = (top + bottom) / 2 + slope * z, slope * dz
        a, b = dx * dx + dy * dy - growth * growth, x * dx + y * dy - radius * growth
        side = (-b - np.sqrt(b * b - a * (x * x + y * y - radius * radius))) / a
        cap = (-np.copysign(half, dz) - z) / dz
        on_cap = (x + cap * dx) ** 2 + (y + cap * dy) ** 2 < (radius + cap * growth) ** 2
        return np.where(on_cap, cap, np.where(np.abs(z + side * dz) < half, side, np.inf))

    def outward(self, points: Array) -> Array:
        (x, y, z), (bottom, top, half) = points, self.size
        radius = np.sqrt(x * x + y * y)
        side = np.abs(z) < half - 1e-4
        return np.stack([x * side, y * side, np.where(side, radius * (bottom - top) / (2 * half), z)])


class Torus(Shape):
    """A ring around z; `size` holds the ring's radius, the tube's radius and an unused value."""

    @property
    def reach(self) -> float:
        return self.size[0] + self.size[1]

    def intersect(self, origins: Array, directions: Array) -> Array:
        # Marching by the distance to the surface stays stable in float32, where the quartic's roots do not.
        closest = -dot(origins, directions)
        t, live = np.maximum(closest - self.reach, 0), np.arange(len(closest))
        for _ in range(32):
            x, y, z = origins.take(live, 1) + t[live] * directions.take(live, 1)
            gap = np.sqrt((np.sqrt(x * x + y * y) - self.size[0]) ** 2 + z * z) - self.size[1]
            t[live] += gap
            live = live[(gap > _LIFT / 4) & (t[live] < closest[live] + self.reach)]
            if not live.size:
                break
        t[live] = np.inf
        return np.where(t < closest + self.reach, t, np.inf)

    def outward(self, points: Array) -> Array:
        return points - self.size[0] * unit(points * column(1, 1, 0))


@dataclass(frozen=True)
class World:
    shapes: Sequence[Shape]
    sun: Array  # Unit vector towards the sun, (3, 1).
    sky: Texture  # What a mirror shows in each direction.

    def trace(self, origins: Array, directions: Array, bounces: int = 1) -> tuple[Array, NDArray[np.bool_]]:
        """Return each unit ray's linear colour (black for a miss), and whether it hit a shape."""
        distance, nearest = self.cast(origins, directions)
        rays = np.concatenate([np.flatnonzero(nearest == index) for index in range(len(self.shapes))])
        colour = np.zeros_like(directions)
        if rays.size:
            view = directions.take(rays, 1)
            colour[:, rays] = self._shade(origins.take(rays, 1) + distance[rays] * view, view, nearest[rays], bounces)
        return colour, nearest >= 0

    def cast(self, origins: Array, directions: Array) -> tuple[Array, NDArray[np.int8]]:
        """Distance to the nearest shape and its index, which is -1 for a miss."""
        distance = np.full(directions.shape[1], np.inf, dtype=np.float32)
        nearest = np.full(directions.shape[1], -1, dtype=np.int8)
        for index, shape in enumerate(self.shapes):
            offsets = origins - shape.centre
            approach = np.minimum(dot(offsets, directions), 0)
            rays = np.flatnonzero(dot(offsets, offsets) - approach * approach < shape.reach**2)
            if rays.size:
                with np.errstate(divide="ignore", invalid="ignore"):
                    t = shape.intersect(shape.axes.T @ offsets.take(rays, 1), shape.axes.T @ directions.take(rays, 1))
                closer = (t > 0) & (t < distance[rays])
                distance[rays[closer]], nearest[rays[closer]] = t[closer], index
        return distance, nearest

    def _shade(self, points: Array, view: Array, owners: NDArray[np.int8], bounces: int) -> Array:
        """Colour of surface points, which arrive sorted by the shape that owns them."""
        normals, albedo, tint = np.empty_like(points), np.empty_like(points), np.empty_like(points)
        gloss, mirror = np.empty_like(points[0]), np.empty_like(points[0])
        for index, shape in enumerate(self.shapes):
            part, material = slice(*np.searchsorted(owners, [index, index + 1])), shape.material
            local = shape.axes.T @ (points[:, part] - shape.centre)
            normals[:, part], albedo[:, part] = shape.axes @ unit(shape.outward(local)), material.albedo(local)
            tint[:, part] = albedo[:, part] if material.metal else 1
            gloss[part], mirror[part] = material.gloss, material.mirror

        points = points + _LIFT * normals
        lit = self.cast(points, np.broadcast_to(self.sun, points.shape))[1] < 0
        sunlight = column(1.0, 0.88, 0.72) * (lit * np.maximum(dot(normals, self.sun), 0))
        ambient = column(0.37, 0.39, 0.45) * (1 + 0.25 * normals[2] + 0.2 * normals[1])
        for shape in self.shapes:
            # Each shape hides about as much sky as a ball of its size; the contact shade seats objects on the ground.
            offsets, radius = shape.centre - points, min(shape.size)
            squared = dot(offsets, offsets) + 1e-6
            ambient *= 1 - np.clip(dot(offsets, normals) * radius**2 / (squared * np.sqrt(squared)), 0, 1)
        colour = albedo * (sunlight + ambient)

        reflected = unit(view - 2 * dot(view, normals) * normals)
        rays = np.flatnonzero(mirror)
        if rays.size:
            onward = reflected.take(rays, 1)
            seen = self.sky(onward)
            if bounces:
                traced, hit = self.trace(points.take(rays, 1), onward, bounces - 1)
                seen = np.where(hit, traced, seen)
            colour[:, rays] = (1 - mirror[rays]) * colour.take(rays, 1) + mirror[rays] * tint.take(rays, 1) * seen
        # The floor on the exponent keeps the result clear of denormal floats, which are slow.
        return colour + gloss * lit * np.exp(np.maximum(45 * (dot(reflected, self.sun) - 1), -20))
