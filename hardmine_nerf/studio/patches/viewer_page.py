"""viser's page loads Google's tag manager, and Nerfstudio's title bar a remote logo. Neither has a setting.

viser also serves any file that a path with ".." leads to, and downloads Node.js to rebuild its page if the installer
happened to write the sources ten seconds after the build.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import viser.infra

_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; connect-src 'self' ws: wss: data: blob:"
_HEAD = f"""<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<style>pre {{ white-space: pre-wrap !important; overflow-wrap: anywhere; user-select: all; }}</style>
"""


class _File(NamedTuple):
    """As much of a `Path` as viser's server uses."""

    path: Path | None

    def exists(self) -> bool:
        return self.path is not None

    def read_bytes(self) -> bytes:
        assert self.path is not None
        if self.path.name != "index.html":
            return self.path.read_bytes()
        return re.sub(r"(?s)<!-- Google tag.*?(?=<meta)", _HEAD, self.path.read_text("utf8")).encode()


class _PageFolder:
    def __init__(self, folder: Path) -> None:
        self._files = {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}

    def __truediv__(self, name: str) -> _File:
        return _File(self._files.get(name))


@contextmanager
def offline_page() -> Iterator[None]:
    """For a viewer that is made meanwhile."""
    stock = viser.infra.WebsockServer

    def server(http_server_root: Path, **named: Any) -> Any:
        return stock(http_server_root=_PageFolder(http_server_root), **named)

    with (
        mock.patch("viser.infra.WebsockServer", server),
        mock.patch("viser._client_autobuild.ensure_client_is_built"),
        mock.patch("viser.theme.TitlebarConfig", return_value=None),
    ):
        yield
