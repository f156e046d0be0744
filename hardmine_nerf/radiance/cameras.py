"""What the poses alone say about a capture."""

from jaxtyping import Bool, Float
from torch import Tensor

_STRAY_FACTOR = 5.0


def stray_cameras(poses: Float[Tensor, "views 3 4"]) -> Bool[Tensor, " views"]:
    """Those that lie many times farther from the middle of the cameras than four fifths of them do."""
    positions = poses[:, :, 3].double()
    distances = (positions - positions.quantile(0.5, dim=0)).norm(dim=1)
    usual = distances.quantile(0.8, interpolation="lower")
    return (distances > _STRAY_FACTOR * usual) & (usual > 0)
