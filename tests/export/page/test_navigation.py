"""The page keeps to what was filmed, and never loses its subject."""

import numpy as np
import pytest
from browser import drag, picture, view
from splat_scenes import ORIGIN, WALL, circled, cloud, cup_by_a_wall, direction, room

from hardmine_nerf.export.formats.splat_page import splat_page_bytes
from hardmine_nerf.export.page.navigation import Navigation


def page_of(scene, folder):
    (folder / "page.html").write_bytes(splat_page_bytes(scene))
    return folder / "page.html"


def press(page, key, times):
    for _ in range(times):
        page.keyboard.press(key)


def azimuth(page):
    x, _, z = view(page)["back"]
    return np.degrees(np.arctan2(x, z))


@pytest.mark.parametrize("steps_back", [0, 4], ids=["as filmed", "1.5 times as far"])
def test_a_cup_by_a_wall_is_in_plain_view_all_the_way_round(opened, tmp_path, steps_back):
    with opened(page_of(cup_by_a_wall(), tmp_path), 64, 64) as page:
        picture(page)
        press(page, "-", steps_back)
        positions = []
        for _ in range(21):
            press(page, "ArrowLeft", 3)
            positions.append(view(page)["position"])
            shown, half = picture(page), int(64 * 0.22 / np.linalg.norm(positions[-1]))
            cup = shown[32 - half : 32 + half, 32 - half : 32 + half]
            assert (cup[..., 0] - cup[..., 2] > 0.7).mean() > 0.95, positions[-1]
            assert shown[54, 32, 0] > 0.4  # The floor in front of it is still there.
    nearest = np.min(positions, 0)
    assert nearest[0] < -2.5 and (nearest[2] < WALL - 0.3 if steps_back else WALL < nearest[2] < -1)


def test_a_turn_slows_and_stops_at_the_edge_of_what_was_filmed(opened, tmp_path):
    with opened(page_of(cloud(arc=45), tmp_path)) as page:
        picture(page)
        azimuths = [azimuth(page)]
        for _ in range(25):
            page.keyboard.press("ArrowLeft")
            azimuths.append(azimuth(page))
        turns = np.diff(azimuths)
        assert turns[:6] == pytest.approx(np.degrees(0.1)) and 60 < azimuths[-1] < 78
        assert turns[-1] < 0.2 and np.abs(np.diff(turns)).max() < 2
        page.keyboard.press("ArrowRight")
        assert azimuths[-1] - azimuth(page) == pytest.approx(np.degrees(0.1), rel=0.01)
        drag(page, -200)  # Far enough to come round from behind.
        assert 60 < azimuth(page) < 78
        press(page, "ArrowUp", 20)
        assert view(page)["position"][1] > -0.5
        page.keyboard.press("r")
        press(page, "Shift+ArrowLeft", 40)
        assert 0.5 < np.linalg.norm(np.cross(view(page)["position"], view(page)["back"])) < 3 * 0.5


def test_in_a_room_it_looks_around_and_walks_but_not_through_walls(opened, tmp_path):
    with opened(page_of(room(), tmp_path), 64, 64) as page:
        assert picture(page)[32, 32].argmax() == 0 and "look around" in page.text_content("#help")
        start = view(page)["position"]
        press(page, "ArrowRight", 31)
        assert picture(page)[32, 32].argmax() == 1 and np.array_equal(view(page)["position"], start)
        page.keyboard.press("r")
        press(page, "w", 60)
        assert -2.6 < view(page)["position"][2] < -2 and picture(page)[32, 32, 0] > 0.9


@pytest.mark.parametrize(
    ("places", "walks"),
    [
        ([(azimuth, 3) for azimuth in range(-15, 16, 5)], False),
        ([(azimuth, distance) for azimuth in range(-90, 91, 30) for distance in (1, 3)], False),
        ([(0, 5), (3, 5), (5, 4), (-10, 3), (-15, 3), (50, 1), (70, 0.8), (80, 0.8)], True),
    ],
    ids=["facing it", "an arc, near and far", "in through a door"],
)
def test_cameras_that_came_in_through_a_door_make_it_a_room(places, walks):
    scene = circled(None, [distance * direction(azimuth) for azimuth, distance in places])
    assert Navigation(scene.stage, scene.position, ORIGIN, None).walks == walks


@pytest.mark.parametrize(("arc", "turns_over"), [(180, True), (45, False)])
def test_a_subject_alone_turns_over_if_it_was_filmed_from_all_sides(opened, tmp_path, arc, turns_over):
    with opened(page_of(cloud(arc=arc)._replace(is_alone=True), tmp_path), 32, 32) as page:
        picture(page)
        press(page, "ArrowDown", 15)
        assert (abs(view(page)["back"][1]) > 0.85) == turns_over
