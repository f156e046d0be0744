"""Refining a small field's splats: from photos or renders, within limits, kept, and gone on from."""

import json
import os
from pathlib import Path

import bare
import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

from hardmine_nerf.captures.views import read_views
from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.geometry.subject.finding import find_subject
from hardmine_nerf.geometry.training_cameras import TrainingCameras
from hardmine_nerf.ops.splats.interface import Splats
from hardmine_nerf.radiance.isolating import field_caster
from hardmine_nerf.radiance.metrics import psnr
from hardmine_nerf.settings import InputError
from hardmine_nerf.splats import store
from hardmine_nerf.splats.lenses import cut_lens
from hardmine_nerf.splats.photos import Photos
from hardmine_nerf.splats.run import Plan, refine
from hardmine_nerf.splats.scoring import field_painter, score, splat_painter
from hardmine_nerf.splats.settings import DEFAULT_SECONDS, DEFAULT_SPLATS, SplatSettings

WHITE, BLACK = torch.ones(3), torch.zeros(3)


class Trained:
    def __init__(self, folder, backend):
        poses, lens, images = bare.load(folder)
        self.scene = bare.train(bare.make_learner(bare.table_of(poses, lens, images), backend), 400).parts.scene
        self.cameras = TrainingCameras(poses, lens.directions[0, -1, :2].expand(len(poses), 2), WHITE, Similarity())
        self.photos, self.held_back = (unexposed(read_views(folder, split)) for split in ("train", "test"))

    def refine(
        self, steps=300, splats=3000, kept=None, photos=True, keep=lambda _: None, show=lambda *_: None, subject=None
    ):
        plan = Plan.of(SplatSettings(None, steps, splats), kept, store.field_digest(self.scene))
        photos = self.photos if photos is True else photos
        return refine(plan, self.scene, self.cameras, photos, keep, show, subject=subject)

    def score(self, refined, background=WHITE):
        painter = field_painter(self.scene) if refined is None else splat_painter(refined.splats, self.scene)
        return score(painter, self.held_back, background)


def unexposed(views):
    return Photos(views, torch.zeros(len(views), 3))


@pytest.fixture(scope="module")
def lone(object_scene, cpu):
    return Trained(object_scene, cpu)


@pytest.fixture(scope="module")
def surrounded(open_scene, cpu):
    return Trained(open_scene, cpu)


@pytest.fixture(scope="module")
def lone_subject(lone):
    cameras = lone.cameras._replace(poses=lone.cameras.poses[::2], tan_half_fovs=lone.cameras.tan_half_fovs[::2])
    return find_subject(field_caster(lone.scene), cameras, cameras.stage(lone.scene.space, None))


@pytest.fixture(scope="module")
def refined(lone):
    return lone.refine()


def test_splats_are_at_least_as_good_as_their_field_and_keep_to_their_limits(lone, refined):
    ours, fields = lone.score(refined), lone.score(None)
    assert ours.psnr > fields.psnr - 0.5 and ours.ssim > fields.ssim - 0.01
    assert refined.budget.steps == 300 and 1500 < refined.splats.size <= 3000 and refined.backdrop_size == 0


def test_a_step_limit_gives_the_same_splats_every_time(lone, refined):
    assert all(map(torch.equal, lone.refine().splats, refined.splats))


def test_without_photos_they_learn_from_the_fields_renders(lone):
    """Compared at a size that people look at: at the photos' 40 pixels, the viewers' blur fattens every outline."""
    view = lone.held_back.views[0]
    view = view._replace(lens=bare.pinhole_lens(160, 160, 80 / float(lone.cameras.tan_half_fovs[0, 0])))
    painters = splat_painter(lone.refine(photos=None).splats, lone.scene), field_painter(lone.scene)
    ours, fields = (paint(view, cut_lens(view.lens))[..., :3] for paint in painters)
    assert psnr(ours, fields) > 28


def test_a_scene_with_surroundings_hides_any_background(surrounded):
    refined = surrounded.refine()
    assert 0 < refined.backdrop_size < refined.splats.size <= 3000
    assert surrounded.score(refined, BLACK).psnr == pytest.approx(surrounded.score(refined, WHITE).psnr, abs=0.1)


def with_photos(photos, folder, change):
    """`change` takes a view's number and its pixels, which it edits, and may return a mask."""
    views = []
    for index, view in enumerate(photos.views):
        pixels, paths = view.file.read().rgba.copy(), (folder / f"{index}.png", folder / f"{index}-mask.png")
        mask = change(index, pixels)
        Image.fromarray(pixels).save(paths[0])
        if mask is not None:
            Image.fromarray(mask).save(paths[1])
        views.append(view._replace(file=view.file._replace(image=paths[0], mask=None if mask is None else paths[1])))
    return photos._replace(views=views)


def test_what_a_mask_hides_is_not_learned(surrounded, tmp_path):
    def hidden_as(colour):
        def change(_, pixels):
            pixels[10:25, 10:25, :3], mask = colour, np.ones(pixels.shape[:2], bool)
            mask[10:25, 10:25] = False
            return mask

        return surrounded.refine(60, photos=with_photos(surrounded.photos, tmp_path, change)).splats

    assert all(map(torch.equal, hidden_as((255, 0, 255)), hidden_as((0, 90, 0))))


def test_splats_dont_spill_over_a_mask_that_holds_the_object(lone, refined, tmp_path):
    def change(_, pixels):
        mask, pixels[..., 3] = pixels[..., 3] > 127, 255
        return mask

    masked = lone.refine(photos=with_photos(lone.photos, tmp_path, change))
    assert lone.score(masked).psnr > lone.score(refined).psnr - 5


def test_they_are_learned_at_the_mean_exposure(lone, refined, tmp_path):
    def darken(_, pixels):
        pixels[..., :3] = (pixels[..., :3] * np.array([0.5, 0.6, 0.7])).round()

    dark = with_photos(lone.photos, tmp_path, darken)
    dark = dark._replace(log_gains=dark.log_gains + torch.tensor([0.5, 0.6, 0.7]).log())
    assert lone.score(lone.refine(photos=dark)).psnr > lone.score(refined).psnr - 1


def test_an_interrupted_run_keeps_what_there_is_and_goes_on_to_its_own_limit(lone, tmp_path):
    def interrupt(budget, _):
        if budget.steps == 50:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        lone.refine(keep=lambda each: store.save(each, tmp_path), show=interrupt)
    kept, steps = store.find(tmp_path, store.field_digest(lone.scene), None), []
    finished = lone.refine(None, None, kept, show=lambda budget, _: steps.append(budget.steps))
    assert steps == list(range(51, 301)) and lone.score(finished).psnr > lone.score(kept).psnr + 0.5


def test_the_plan_follows_the_limits(refined):
    def plan(**limits):
        return Plan.of(SplatSettings(**limits), refined, "")

    assert plan().budget.progress == plan(max_steps=10).budget.progress == 1
    assert plan(max_steps=600).budget.progress == 0.5 and plan(max_steps=600).max_splats == 3000
    assert plan(max_splats=5000).budget.progress == 0
    fresh = Plan.of(SplatSettings(), None, "")
    assert (fresh.budget.max_seconds, fresh.max_splats) == (DEFAULT_SECONDS, DEFAULT_SPLATS)


def test_kept_splats_are_found_whole_and_only_for_their_own_field(refined, tmp_path):
    for seconds, limit in enumerate((5000, 3000)):
        store.save(refined._replace(max_splats=limit), tmp_path)
        os.utime(store.path_of(tmp_path, limit), (seconds, seconds))
    found = store.find(tmp_path, refined.field, None)
    assert all(map(torch.equal, found.splats, refined.splats)) and found[1:] == refined[1:]
    assert store.find(tmp_path, refined.field, 9000).max_splats == 5000
    assert store.find(tmp_path, refined.field, 2000) is None
    assert store.find(tmp_path, "a field that has trained on", None) is None


def spoil_header(path, **changes):
    with safetensors.safe_open(path, "pt") as file:
        ((key, header),) = file.metadata().items()
    tensors = safetensors.torch.load(path.read_bytes())
    path.write_bytes(safetensors.torch.save(tensors, {key: json.dumps({**json.loads(header), **changes})}))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "is damaged"),
        (Path.unlink, "is damaged"),
        (
            lambda path: safetensors.torch.save_file({name: torch.ones(1) for name in Splats._fields}, path),
            "is damaged",
        ),
        (lambda path: spoil_header(path, steps="many"), "is damaged"),
        (lambda path: spoil_header(path, format=store.FORMAT + 1), "was written by a newer"),
    ],
)
def test_a_file_that_cant_be_read_is_named(refined, tmp_path, spoil, cause):
    store.save(refined, tmp_path)
    spoil(store.path_of(tmp_path, 3000))
    with pytest.raises(InputError, match=f"splats-3000.safetensors {cause}"):
        store.load(store.path_of(tmp_path, 3000))


@pytest.mark.parametrize(
    "limit", [{"max_seconds": 0}, {"max_seconds": float("nan")}, {"max_steps": 0}, {"max_splats": 10**9}]
)
def test_a_bad_limit_is_named(limit):
    with pytest.raises(InputError, match=f"--{next(iter(limit)).replace('_', '-')} must be"):
        SplatSettings(**limit)


@pytest.mark.parametrize("photos", [True, None], ids=["photos", "renders"])
def test_a_lone_subject_keeps_its_plinth_and_has_splats_of_its_own(lone, lone_subject, refined, photos, tmp_path):
    assert lone_subject.is_lone and lone_subject.support is None
    alone, whole = (lone.refine(150, photos=photos, subject=each) for each in (lone_subject, None))
    assert alone.backdrop_size > 0 and alone.splats.size <= 3000
    assert min(lone.score(alone, each).psnr - lone.score(whole, each).psnr for each in (WHITE, BLACK)) > -2
    store.save(refined, tmp_path)
    assert store.find(tmp_path, refined.field, None, of_subject=True) is None
    store.save(alone, tmp_path)
    assert [store.find(tmp_path, alone.field, None, each).budget.steps for each in (False, True)] == [300, 150]
