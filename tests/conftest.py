import os

# Saves seconds in every import of Nerfstudio; nothing here uses torch.compile.
os.environ.setdefault("TORCHDYNAMO_DISABLE", "1")
os.environ["HARDMINE_NO_DOWNLOAD"] = "1"

import shutil
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from hardmine_nerf.demo.scene import write_scene
from hardmine_nerf.ops.backends import choose_backend

# Its import fails in any test, as on macOS it would abort beside torch. The oracle is in support/with_pycolmap.py.
sys.modules["pycolmap"] = None

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def cpu():
    """The fast backend, compiled and checked."""
    return choose_backend("cpu")


@pytest.fixture(scope="session")
def object_scene(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes") / "object"
    write_scene(folder, size=40, train_views=20, test_views=2)
    return folder


@pytest.fixture(scope="session")
def open_scene(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes") / "open"
    write_scene(folder, size=40, train_views=20, test_views=2, backdrop=True)
    return folder


@pytest.fixture
def capture(open_scene, tmp_path):
    """A copy to spoil, in the layout of ns-process-data."""
    return Path(shutil.copytree(open_scene, tmp_path / "capture", ignore=shutil.ignore_patterns("transforms_*")))


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real scenes are not beside the checkout, in ../shared/data")
    return folder


@pytest.fixture
def flat(capture):
    """The same, with its photos as images/00.png to images/21.png."""
    from layouts import flatten

    return flatten(capture)
