"""Pose refinement and per-image exposure."""

import bare
import numpy as np
import pytest
import torch

from hardmine_nerf.ops import parity
from hardmine_nerf.ops.interface import Keep
from hardmine_nerf.ops.reference.marching import to_unit_cube
from hardmine_nerf.radiance.corrections import ViewCorrections
from hardmine_nerf.radiance.corrections.base import StepGradients
from hardmine_nerf.radiance.corrections.poses import PoseCorrection


@pytest.mark.parametrize("contracted", [False, True])
def test_pose_gradients_are_autograds(cpu, contracted):
    problem = parity.make_problem(contracted)
    batch = cpu.draw_rays(problem.table, None, problem.rays, 0.05, 0)
    samples = cpu.trace(
        problem.field, cpu.pack_occupancy(problem.densities, 1.0), problem.marching, batch.rays, Keep.NOTHING
    )
    kept = torch.arange(0, len(samples.logits), 2)
    upstream = torch.randn(len(kept), 3, generator=torch.Generator().manual_seed(0))
    correction = PoseCorrection(2, "SE3")
    correction.add_gradients(StepGradients(batch, samples, kept, contracted, None, upstream))

    for part in (correction.translations, correction.rotations):
        part.values.requires_grad_()
    rays = samples.ray_indices[kept]
    motions = correction.motions()[batch.views[rays]]
    directions = (motions[..., :3] @ batch.rays.directions[rays, :, None])[..., 0]
    points = batch.rays.origins[rays] + motions[..., 3] + samples.distances[kept, None] * directions
    to_unit_cube(contracted, points).backward(upstream)
    for part in (correction.translations, correction.rotations):
        torch.testing.assert_close(part.gradients, part.values.grad, atol=1e-3, rtol=1e-3)


def test_disturbed_poses_come_back(cpu, object_scene):
    poses, lens, images = bare.load(object_scene)
    noise = ViewCorrections(len(poses), "SO3xR3", False)
    noise.poses.rotations.vectors[:] = 0.012 * torch.randn(len(poses), 3, generator=torch.Generator().manual_seed(0))
    table = bare.table_of(noise.corrected(poses), lens, images)
    learner = bare.train(bare.make_learner(table, cpu, poses="SO3xR3"), 1200)

    def aim_error(found):
        """How far the optical axes pass from the scene's middle, which is what the images can tell."""
        return (
            torch.linalg.cross(found[..., 3], found[..., 2])
            .sub(torch.linalg.cross(poses[..., 3], poses[..., 2]))
            .norm(dim=1)
            .mean()
        )

    found, space = learner.parts.corrections.corrected(learner.views.given_poses), learner.parts.scene.space
    found[..., 3] = found[..., 3] * space.radius + torch.tensor(space.centre)
    assert aim_error(found) < 0.5 * aim_error(table.poses)


def test_exposures_are_found(cpu, object_scene):
    poses, lens, images = bare.load(object_scene)
    gains = np.random.default_rng(0).uniform(0.65, 1, (len(poses), 3))
    dimmed = [(image * [*gain, 1]).round().astype(np.uint8) for image, gain in zip(images, gains, strict=True)]
    learner = bare.train(bare.make_learner(bare.table_of(poses, lens, dimmed), cpu, exposure=True), 1200)
    expected = np.log(gains) - np.log(gains).mean(0)
    assert np.abs(learner.parts.corrections.log_gains().numpy() - expected).mean() < 0.4 * np.abs(expected).mean()
