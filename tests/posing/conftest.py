import numpy as np
import pytest
from room_video import corner_of_a_room


@pytest.fixture(scope="session")
def shot(tmp_path_factory):
    """A folder of photos, and their poses."""
    folder, (photos, poses) = tmp_path_factory.mktemp("photos"), zip(*corner_of_a_room(12), strict=True)
    for number, photo in enumerate(photos):
        photo.save(folder / f"{number}.png")
    return folder, np.array(poses)
