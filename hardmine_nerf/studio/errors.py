"""What Nerfstudio's commands show of our messages, errors and warnings."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from nerfstudio.utils.rich_utils import CONSOLE

from hardmine_nerf.settings import InputError


def say(message: str) -> None:
    CONSOLE.print(message, markup=False, highlight=False, soft_wrap=True)


@contextmanager
def explained() -> Iterator[None]:
    """Exits with the message alone, as Nerfstudio's tools do: a traceback would bury it."""
    try:
        yield
    except InputError as error:
        raise SystemExit(f"Error: {str(error).rstrip('.')}{'' if str(error).endswith('?') else '.'}") from error


def quiet_known_warnings() -> None:
    """Torch deprecates two things that Nerfstudio does, and a user can change neither."""
    warnings.filterwarnings("ignore", "Using a non-tuple sequence", module=r"nerfstudio\.")
    warnings.filterwarnings("ignore", r"`torch\.cuda\.amp\.", module=r"nerfstudio\.")
