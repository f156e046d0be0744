"""What Nerfstudio's commands show of our messages and errors."""

from collections.abc import Iterator
from contextlib import contextmanager

from nerfstudio.utils.rich_utils import CONSOLE

from hardmine_nerf.progress import is_verbose
from hardmine_nerf.settings import InputError


def say(message: str) -> None:
    CONSOLE.print(message, markup=False, highlight=False, soft_wrap=True)


@contextmanager
def stock_details() -> Iterator[None]:
    """What Nerfstudio prints meanwhile is only shown on request."""
    usual, CONSOLE.quiet = CONSOLE.quiet, not is_verbose()
    try:
        yield
    finally:
        CONSOLE.quiet = usual


@contextmanager
def explained() -> Iterator[None]:
    """Exits with the message alone, as Nerfstudio's tools do: a traceback would bury it."""
    try:
        yield
    except InputError as error:
        raise SystemExit(f"Error: {str(error).rstrip('.')}{'' if str(error).endswith('?') else '.'}") from error
