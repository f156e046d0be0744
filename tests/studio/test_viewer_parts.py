"""The viewer's pacing, colours and paths, without a browser."""

import math
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from splines.quaternion import UnitQuaternion

from hardmine_nerf.studio.eval.pictures import depth_picture
from hardmine_nerf.studio.patches.render_panel import _rotation_spline
from hardmine_nerf.studio.viewer.pacing import REFRESH_SECONDS, Pacing
from hardmine_nerf.studio.viewer.renderer import Renderer


def simulated_pictures(rays_per_second, overhead, seconds=600):
    """The start, the cost and the longer side of each, for a browser that is left alone during training."""
    pacing, now, pictures = Pacing(), 0.0, []
    while now < seconds:
        now += 0.2
        if (allowed := pacing.seconds_allowed(now, False, round(10 * now), 0.1)) is not None:
            size = pacing.size(allowed, 1.5, 512)
            cost = overhead + math.prod(size) / rays_per_second
            pacing.rays_per_second = rays_per_second
            pacing.drew(now, now + cost, allowed, round(10 * now), max(size) == 512)
            pictures.append((now, cost, max(size)))
            now += cost
    return np.array(pictures).T


@pytest.mark.parametrize("rays_per_second", [1e3, 3e4, 3e5, 1e7])
@pytest.mark.parametrize("overhead", [0, 0.02, 1])
def test_pictures_take_a_tenth_of_the_time_at_most_and_come_every_few_seconds_if_they_can(rays_per_second, overhead):
    starts, costs, sides = simulated_pictures(rays_per_second, overhead)
    assert costs[2:-1].sum() <= 0.1 * (starts[-1] - starts[2])  # The first two answer the opening of the page.
    if overhead < 0.1 and rays_per_second > 1e4:
        assert np.diff(starts).max() < 1.2 * REFRESH_SECONDS
        assert sides[-1] > 0.95 * min(math.sqrt(0.1 * REFRESH_SECONDS * rays_per_second * 1.5), 512)


def test_training_can_keep_all_of_the_time():
    pacing = Pacing()
    pacing.drew(0, 1, 1, 0, is_full=False)
    assert pacing.seconds_allowed(100, False, 5000, 0) is None


def test_once_training_ends_the_last_model_is_drawn_in_full_and_only_once():
    pacing, allowed = Pacing(), []
    pacing.drew(0, 0.4, 0.4, 600, is_full=False)
    while (seconds := pacing.seconds_allowed(0.5, False, 700, None)) is not None:
        allowed.append(seconds)
        pacing.drew(0.5, 0.5, seconds, 700, is_full=seconds == math.inf)
    assert allowed == [1, math.inf]


@pytest.mark.parametrize("aspect", [0, math.inf, math.nan])
def test_a_browser_without_a_canvas_keeps_its_thread_and_does_not_hold_up_the_exit(aspect):
    viewer = SimpleNamespace(welcome=lambda _: None, step=7, share_of_time=None)
    renderer = Renderer(viewer, SimpleNamespace(camera=SimpleNamespace(aspect=aspect)))
    renderer.start()
    for _ in range(2):  # Once the second move is taken, the first has been dealt with.
        renderer.moved.set()
        while renderer.moved.is_set() and renderer.is_alive():
            time.sleep(0.01)
    assert renderer.is_alive() and not renderer.will_draw(7)
    renderer.running = False


@pytest.mark.parametrize("distant_rows", [0, 1, 20])
def test_distant_rays_leave_the_rest_its_range_of_colours(distant_rows):
    depth = torch.linspace(1, 2, 100)[None, :, None].repeat(100, 1, 1)
    depth[:distant_rows] = 1e6
    assert len(depth_picture(depth, torch.ones_like(depth))[-1].unique(dim=0)) > 75


@pytest.mark.filterwarnings("error")  # NumPy 1 warns of what NumPy 2.2 refuses.
def test_two_keyframes_are_joined_by_the_shorter_turn():
    ends = [UnitQuaternion.from_axis_angle((0, 0, 1), angle) for angle in (0.2, 1 - 2 * math.pi)]
    spline = _rotation_spline(ends, tcb=(0, 0, 0), endconditions="natural")
    assert spline.evaluate(0.25).rotate_vector((1, 0, 0)) == pytest.approx([math.cos(0.4), math.sin(0.4), 0])
