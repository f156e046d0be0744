"""Distillation without Nerfstudio: what an upload holds, how it is gathered, and what the coordinator makes of it."""

import copy
import io
import zlib

import bare
import halls
import numpy as np
import pytest
import torch
from exported import made
from PIL import Image
from scipy.spatial.transform import Rotation

from hardmine_nerf.captures.cameras import Camera
from hardmine_nerf.captures.views import load_views, read_views
from hardmine_nerf.export.scene_file import read_scene
from hardmine_nerf.federated.distillation.client import DistillingClient, Report
from hardmine_nerf.federated.distillation.gathering import Gathering
from hardmine_nerf.federated.distillation.overlap import Overlap, client_log_gains, compare, contradicting_clients
from hardmine_nerf.federated.distillation.pictures import Pictures
from hardmine_nerf.federated.distillation.student import Student
from hardmine_nerf.federated.distillation.teacher import Teacher, TeacherField
from hardmine_nerf.federated.distillation.training import TrainingPlan
from hardmine_nerf.federated.distillation.views import FileViews
from hardmine_nerf.federated.partition import split
from hardmine_nerf.federated.sources import OwnFolder
from hardmine_nerf.federated.transport.base import LocalTransport
from hardmine_nerf.geometry.depth_maps import PatchDepths
from hardmine_nerf.geometry.pixel_table import Photo, build_pixel_table, patch_rays
from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.radiance.metrics import psnr
from hardmine_nerf.radiance.renderer import render
from hardmine_nerf.settings import InputError
from hardmine_nerf.training.budget import Budget

PLAN = TrainingPlan(bare.SMALL, MiningSettings(samples_per_step=4000))
TINT = np.array([0.6, 0.7, 0.85])


def gather(sources, backend, steps=300, traffic_mb=None, kind=DistillingClient, said=None):
    gathering = Gathering(sources, PLAN, Budget(steps), 600, traffic_mb, print if said is None else said.append)
    transport = LocalTransport(sources, backend, kind)
    while gathering.waiting:
        gathering.advance(transport)
    return gathering


def teachers_of(gathering):
    return [Teacher.of_bytes(upload, "upload") for _, upload in sorted(gathering.uploads.items())]


def new_student(teachers, backend, steps=300, plan=PLAN):
    return Student(teachers, torch.arange(sum(len(each.file.poses) for each in teachers)), plan, Budget(steps), backend)


def finished(student, until=1):
    while student.budget.progress < until:
        student.advance()
    return student


def changed(view, folder, change):
    rgba = np.array(Image.open(view.file.image).convert("RGBA"))
    Image.fromarray(change(rgba).astype(np.uint8)).save(path := folder / view.file.image.name)
    return view._replace(file=view.file._replace(image=path))


@pytest.fixture(scope="module")
def sides(cpu, object_scene, tmp_path_factory):
    """Two clients on opposite sides. The second one's camera is darker and bluer."""
    folder, (first, second) = tmp_path_factory.mktemp("secret-folder"), split(read_views(object_scene), "sectors", 2)
    shares = [first, [changed(view, folder, lambda rgba: rgba * [*TINT, 1]) for view in second]]
    return gather(shares, cpu, traffic_mb=0.07)


def test_an_upload_fits_its_limit_shows_the_photos_and_names_nothing(sides, cpu):
    for client, teacher in enumerate(teachers_of(sides)):
        upload, views = sides.uploads[client], sides.sources[client]
        assert 50_000 < len(upload) == sides.traffic[client].up <= 70_000
        assert not any(word in zlib.decompress(upload[8:]) for word in (b"secret-folder", b"r_00", b".png"))
        assert torch.allclose(teacher.poses(), torch.stack([view.pose for view in views]), atol=1e-4)
        pair = TeacherField(teacher, cpu).picture(3, 40, 40).rgba / 255, torch.tensor(views[3].file.read().rgba) / 255
        assert psnr(*(each[..., :3] * each[..., 3:] for each in pair)) > 22


def test_different_cameras_leave_no_seam(sides, cpu, object_scene):
    teachers = teachers_of(sides)

    def seam(exposure):
        """How much the two sides' colours differ, each against the untinted photos."""
        scene, ratios = finished(new_student(teachers, cpu, plan=PLAN._replace(exposure=exposure))).parts.scene, []
        for views in split(read_views(object_scene), "sectors", 2):
            own = load_views(views)
            shown = sum(render(scene, *bare.view_rays(own, view)).colours.sum(0) for view in range(len(views)))
            pixels = own.pixels.view(-1, 4) / 255
            ratios.append(shown / (pixels[:, :3] * pixels[:, 3:]).sum(0))
        assert not scene.space.contracted
        return float((ratios[0] / ratios[1]).log().abs().max())

    assert seam(True) < 0.1 and seam(False) > 0.3


def test_a_student_resumes_exactly_from_either_stage(sides, cpu):
    teachers = teachers_of(sides)
    whole, student = finished(new_student(teachers, cpu, 40)), new_student(teachers, cpu, 40)
    for advances in (5, 35):
        for _ in range(advances):
            student.advance()
        state, parts, student = copy.deepcopy(student.state_dict()), student.parts, new_student(teachers, cpu, 40)
        student.load_state_dict(state, parts)
    assert student.budget.steps == 20
    assert torch.equal(finished(student).parts.scene.field.table, whole.parts.scene.field.table)
    assert student.rendered_pixels == whole.rendered_pixels and student.state_dict()["pictures"] is None


def test_a_student_triangulates_its_pictures_and_fits_its_grid_to_the_photos_detail(sides, cpu, monkeypatch):
    """Its clients have put every wall at half its distance."""
    hall = halls.forward_facing()
    true = hall.distances(*patch_rays(hall.table, slice(None)))
    theirs = PatchDepths(true / 2, true / 2, true * 0, 0, measured_views=len(hall.poses))
    monkeypatch.setattr(Pictures, "table", lambda *_: (hall.table, theirs))
    plan = PLAN._replace(exposure=False)
    student = Student(teachers_of(sides), torch.arange(20), plan, Budget(1), cpu, detail_angle=1e-3)
    space = finished(student).parts.scene.space
    assert float((student._learner.views.depths.distances / true).nanmedian()) == pytest.approx(1, abs=0.1)
    assert space.detail_size == pytest.approx(1e-3 * space.subject_distance)


def test_no_more_pixels_are_rendered_than_asked_or_than_the_photos_have(sides, cpu):
    for asked, side in ((20 * 35**2, 35), (1e9, 40)):
        pictures = Pictures(teachers_of(sides), asked, cpu)
        pictures.render_next()
        assert pictures.rendered[0].rgba.shape == (side, side, 4)


def test_a_far_off_frame_is_named(sides, cpu):
    first, second = teachers_of(sides)
    turned = Similarity(Rotation.from_rotvec([1.5, 0.5, 1]).as_matrix())
    moved = first._replace(to_world=first.to_world.then(turned))
    assert contradicting_clients(2, compare([first, second], cpu).overlaps) == []
    assert contradicting_clients(3, compare([first, moved, first], cpu).overlaps) == [1]


def test_gains_pass_along_a_chain_and_a_lone_client_keeps_its_own():
    true = torch.tensor([[0.3, 0.1, 0], [-0.1, 0.1, 0.2], [-0.2, -0.2, -0.2], [0, 0, 0]])
    overlaps = {(a, b): Overlap(500, 1, true[b] - true[a], 1) for a, b in ((0, 1), (1, 0), (2, 1))}
    assert torch.allclose(client_log_gains(4, overlaps), true, atol=0.01)


@pytest.mark.parametrize(
    ("model", "terms", "most"),
    [("OPENCV", (-0.1, 0, 0, 0, 0.01, 0), 0.004), ("OPENCV_FISHEYE", (0,) * 6, 0.004), ("EQUIRECTANGULAR", (), 0.08)],
)
def test_lenses_and_masks_survive_the_file(model, terms, most):
    lens = Camera(model, 200, 100, *(100 if model == "EQUIRECTANGULAR" else 160,) * 2, 100, 50, terms).lens((200, 100))
    usable, rgba = np.hypot(*np.ogrid[-40:60, -120:80]) < 45, np.zeros((100, 200, 4), np.uint8)
    table = build_pixel_table(torch.eye(4)[:3].repeat(2, 1, 1), [lens] * 2, [Photo(rgba, usable), Photo(rgba)])
    arrays = FileViews.of_table(table, torch.zeros(2, 3), range(2)).arrays()
    file = made()[0]._replace(poses=table.poses, photos=arrays)
    views = Teacher.of_bytes(file.to_bytes(), "a").views
    directions = torch.nn.functional.normalize(views.rays(1, 200, 100)[..., 3:].flatten(0, 1), dim=1)
    assert len(arrays["lattices"]) == 1 and (directions - bare.view_rays(table, 1)[1]).norm(dim=1).max() < most
    assert (views.usable(0, 200, 100).numpy() != usable).mean() < 0.01 and views.usable(1, 9, 9).all()


def test_an_exported_file_gives_its_cameras_shapes_and_an_old_one_squares():
    file = made()[0]
    assert Teacher.of(file, "a").views.tan_half_fovs()[0].tolist() == pytest.approx([0.4, 0.4])
    views = Teacher.of_bytes(file._replace(tan_half_fovs=torch.tensor([[0.25, 0.5]])).to_bytes(), "a").views
    assert views.sizes.tolist() == [[800, 1600]] and views.rays(0, 4, 4)[0, 0, 3:].tolist() == [-0.25, 0.5, -1]


@pytest.mark.parametrize(("name", "bad"), [("sizes", 0), ("lenses", 7), ("lattices", np.nan), ("log_gains", 99)])
def test_spoilt_arrays_are_refused_by_name(sides, name, bad):
    file = read_scene(io.BytesIO(sides.uploads[0]), "a")
    own = file.photos[name]
    for spoilt in (own.astype(np.float32), own[..., :1], np.full_like(own, bad)):
        with pytest.raises(InputError, match=rf"a\.nerf is damaged \(photos\.{name}"):
            Teacher.of_bytes(file._replace(photos={**file.photos, name: spoilt}).to_bytes(), "a.nerf")


def test_a_file_is_a_client_without_its_name_and_needs_its_coordinates(sides, cpu, tmp_path):
    file = read_scene(io.BytesIO(sides.uploads[0]), "a").named("Anna's garden")
    (path := tmp_path / "a.NERF").write_bytes(file.to_bytes())
    (teacher,) = teachers_of(gather([OwnFolder(path, placement=Similarity(centre=np.ones(3)))], cpu, traffic_mb=0.01))
    assert teacher.file.header.name == "scene"
    assert torch.allclose(teacher.poses()[..., 3] + 1, teachers_of(sides)[0].poses()[..., 3], atol=1e-4)
    with pytest.raises(InputError, match=r"a.NERF has 0.0\d MB, and --pipeline.traffic-mb leaves 0.01"):
        gather([OwnFolder(path, node="127.0.0.1")], cpu, traffic_mb=0.01)
    path.write_bytes(file._replace(header=file.header.without_capture_coordinates()).to_bytes())
    with pytest.raises(InputError, match="--capture-coordinates"):
        DistillingClient(0, OwnFolder(path), cpu).survey("auto")


def test_a_client_that_dies_is_restarted_and_one_that_stays_dead_or_sends_rubbish_is_left_out(sides, cpu):
    deaths, said = {0: 1, 1: 9, 2: 0}, []

    class Faulty(DistillingClient):
        def begin(self, *_):
            return Report()

        def train_alone(self, seconds):
            deaths[self.index] -= 1
            if deaths[self.index] >= 0:
                raise MemoryError
            return Report(1.0, 5)

        def upload(self, most_bytes):
            return sides.uploads[0][: None if self.index == 0 else 900]

    gathering = gather([[], [], []], cpu, kind=Faulty, said=said)
    assert list(gathering.uploads) == [0] and gathering.left_out == {1, 2} and deaths[1] == 6
    assert "client 0 is restarted" in said[0] and "client 2: its upload is truncated or damaged" in said[-1]
    deaths[0] = 9
    with pytest.raises(InputError, match="No client has delivered"):
        gather([[]], cpu, kind=Faulty)


def test_a_client_whose_field_diverges_is_left_out(cpu, object_scene):
    class Diverging(DistillingClient):
        def upload(self, most_bytes):
            if self.index == 0:
                self._learner.parts.scene.field.weights.detach().fill_(torch.nan)
            return super().upload(most_bytes)

    said, views = [], read_views(object_scene)
    gathering = gather([views[:4], views[4:8]], cpu, 5, 0.07, Diverging, said)
    assert list(gathering.uploads) == [1]
    assert any("lack the views of client 0" in line and "diverged" in line for line in said)


def test_a_client_goes_on_from_its_saved_state(cpu, object_scene, tmp_path):
    views = read_views(object_scene)[:4]
    whole, first, second = (DistillingClient(0, views, cpu) for _ in range(3))
    for client, calls in ((whole, 12), (first, 5)):
        client.begin(PLAN, Budget(12), None, 0)
        for _ in range(calls):
            client.train_alone(0)
    assert first.save(tmp_path, 1) is None and second.begin(PLAN, Budget(12), tmp_path, 1).steps == 5
    assert second.train_alone(600).progress == 1
    assert not bare.differing(bare.whole_state(second._learner), bare.whole_state(whole._learner))


@pytest.mark.slow
def test_what_masks_hide_stays_out_of_the_scene(cpu, open_scene, tmp_path):
    usable = np.ones((40, 40), bool)
    usable[24:, :14] = False
    Image.fromarray(usable).convert("L").save(mask := tmp_path / "mask.png")
    plain = [view._replace(file=view.file._replace(mask=mask)) for view in read_views(open_scene)]
    painted = [
        changed(view, tmp_path, lambda rgba: np.where(usable[..., None], rgba, (255, 0, 255, 255))) for view in plain
    ]
    students = [
        finished(new_student(teachers_of(gather(split(views, "sectors", 2), cpu)), cpu)) for views in (plain, painted)
    ]
    assert students[1].pictures.table()[0].usable.ne(255).any()
    assert torch.equal(*(each.parts.scene.field.table for each in students))
