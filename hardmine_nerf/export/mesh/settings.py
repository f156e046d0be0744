"""The flags of a mesh. Help imports them, so nothing here imports torch."""

from dataclasses import dataclass

from hardmine_nerf.settings import require_ranges

SUBJECT_TRIANGLES, SCENE_TRIANGLES = 50_000, 100_000


@dataclass(frozen=True)
class MeshOptions:
    """Meshes."""

    triangles: int | None = None
    """The most that the mesh may have. Left out, it is 50,000 for a subject, and 100,000 for a scene."""
    crop: float | None = None
    """Cuts the mesh to the subject's box, scaled by this. Left out, a room or a survey is kept whole."""

    def __post_init__(self) -> None:
        require_ranges(self, "", triangles=(200, 1_000_000), crop=(0.01, 100))


@dataclass(frozen=True)
class TextureOptions:
    """A mesh's texture."""

    texture_size: int | None = None
    """Its side, in texels. Left out, it is as fine as the photos, up to 2048."""

    def __post_init__(self) -> None:
        require_ranges(self, "", texture_size=(64, 4096))
