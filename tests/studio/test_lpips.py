"""LPIPS with stand-in weights, served from loopback."""

import hashlib
import io
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
from torchmetrics.image.lpip import LearnedPerceptualImagePatchSimilarity
from torchvision.models import AlexNet, AlexNet_Weights

from hardmine_nerf.studio.eval import lpips
from hardmine_nerf.studio.eval.lpips import SMALLEST_SIDE, LazyLpips


@pytest.fixture(scope="module")
def weights():
    with torch.device("meta"):
        shapes = {name: value.shape for name, value in AlexNet().state_dict().items()}
    generator = torch.Generator().manual_seed(0)
    # LPIPS ignores the classifier; saving it as one repeated zero keeps 230 MB out of the file.
    state = {
        name: 0.05 * torch.randn(shape, generator=generator) if "features" in name else torch.zeros(1).expand(shape)
        for name, shape in shapes.items()
    }
    torch.save(state, file := io.BytesIO())
    return file.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests += 1
        self.send_response(hub.status)
        self.send_header("Content-Length", str(hub.length))
        self.end_headers()
        self.wfile.write(hub.body)
        if hub.stall:
            hub.closing.wait(10)

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def hub(weights, tmp_path, monkeypatch):
    """An empty cache, and a loopback server in place of torchvision's."""
    server = HTTPServer(("127.0.0.1", 0), Handler)
    name = f"alexnet-owt-{hashlib.sha256(weights).hexdigest()[:8]}.pth"
    server.url = f"http://127.0.0.1:{server.server_port}/{name}"
    server.cached = tmp_path / "hub" / "checkpoints" / name
    server.status, server.body, server.length, server.requests = 200, weights, len(weights), 0
    server.stall, server.closing = False, threading.Event()
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.delenv(lpips.NO_DOWNLOAD)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(AlexNet_Weights.DEFAULT.value, "url", server.url)
    assert AlexNet_Weights.DEFAULT.url == server.url
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.closing.set()
    server.shutdown()
    server.server_close()


def images(height=40, width=48):
    return torch.rand(2, height, width, 3, generator=torch.Generator().manual_seed(1))


def cache(hub, content):
    hub.cached.parent.mkdir(parents=True)
    hub.cached.write_bytes(content)


def test_downloads_on_first_use_and_matches_torchmetrics(hub):
    metric, pair, random_state = LazyLpips(downloads=True), images(), torch.get_rng_state()
    assert hub.requests == 0
    score = metric.score(*pair)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert list(hub.cached.parent.iterdir()) == [hub.cached]
    stock = LearnedPerceptualImagePatchSimilarity(normalize=True)
    assert score > 0
    assert score == pytest.approx(float(stock(*pair.permute(0, 3, 1, 2)[:, None])), rel=1e-5)
    assert metric.score(torch.ones(40, 40, 3), torch.ones(40, 40, 3) + 1e-6) == pytest.approx(0, abs=1e-9)
    assert metric.missing_because is None
    assert hub.requests == 1


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"status": 404, "body": b""}, "404"),
        ({"body": b"login page", "length": 10}, "hash"),
        ({"body": b"cut short"}, "hash"),
        ({"body": b"then silence", "stall": True}, "timed out"),
    ],
)
def test_failed_download_is_explained_tried_once_and_leaves_nothing(hub, monkeypatch, fault, cause):
    vars(hub).update(fault)
    if hub.stall:
        monkeypatch.setattr(lpips, "TIMEOUT_SECONDS", 0.5)
    metric, default_timeout = LazyLpips(downloads=True), socket.getdefaulttimeout()
    for _ in range(2):
        assert metric.score(*images()) is None
        assert all(part in metric.missing_because for part in (cause, hub.url, str(hub.cached)))
    assert hub.requests == 1
    assert not list(hub.cached.parent.iterdir())
    assert socket.getdefaulttimeout() == default_timeout


def test_nothing_is_downloaded_unasked_or_when_that_is_switched_off(hub, monkeypatch):
    unasked, asked = LazyLpips(), LazyLpips(downloads=True)
    assert not unasked.is_available() and "only ns-eval downloads" in unasked.missing_because
    monkeypatch.setenv(lpips.NO_DOWNLOAD, "1")
    assert not asked.is_available() and f"{lpips.NO_DOWNLOAD} is set" in asked.missing_because
    assert hub.requests == 0


def test_tiles_of_a_large_image_score_about_as_the_whole(hub, monkeypatch):
    metric, pair = LazyLpips(downloads=True), images(500, 700)
    whole = metric.score(*pair)
    monkeypatch.setattr(lpips, "_MOST_WHOLE_PIXELS", 1000)
    monkeypatch.setattr(lpips, "_TILE_SIDE", 400)
    assert whole != metric.score(*pair) == pytest.approx(whole, rel=0.05)


def test_corrupt_cache_is_named_and_left_alone(hub, weights):
    cache(hub, weights[:1000])
    metric = LazyLpips(downloads=True)
    assert metric.score(*images()) is None
    assert f"{hub.cached} is corrupt" in metric.missing_because
    assert hub.url in metric.missing_because
    assert hub.cached.read_bytes() == weights[:1000]


def test_unusable_images_do_not_spoil_later_ones(hub):
    metric = LazyLpips(downloads=True)
    assert metric.score(*images(SMALLEST_SIDE - 1, 64)) is None
    assert "64 x 30 image is too small" in metric.missing_because
    assert metric.score(*images() * torch.nan) is None
    assert "NaN" in metric.missing_because
    with pytest.raises(ValueError, match=r"\(40, 48, 2\)"):
        metric.score(*images()[..., :2])
    assert hub.requests == 0
    assert metric.score(*images(SMALLEST_SIDE, SMALLEST_SIDE)) > 0
    assert metric.missing_because is None
