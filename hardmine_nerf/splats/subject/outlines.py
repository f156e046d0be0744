"""Views from all around a subject that only say where it is not. They trim splats that stick out unseen."""

import math

import cv2
import numpy as np
import torch

from hardmine_nerf.geometry.staging import looking_at
from hardmine_nerf.geometry.subject import Subject
from hardmine_nerf.ops.splats.interface import PinholeCamera
from hardmine_nerf.splats.backdrop import spiral
from hardmine_nerf.splats.lenses import project
from hardmine_nerf.splats.targets import Target, make_target

_VIEWS, _RADII, _MARGIN = 60, 3.5, 1.25
_PIXELS_PER_CELL, _SLACK_PIXELS, _BLUR = 1.2, 2, 0.1


def outline_guides(subject: Subject, targets: list[Target]) -> list[Target]:
    shell = subject.shell.astype(np.float32)
    centre = (shell.min(0) + shell.max(0)) / 2
    distance = _RADII * float(np.linalg.norm(shell - centre, axis=1).max())
    focal = _PIXELS_PER_CELL * distance / subject.cell_size
    side = math.ceil(2 * _MARGIN * focal / _RADII)
    cameras = [target.levels[0].camera for target in targets]
    sharpest = max(each.fx / float(np.linalg.norm(each.pose[:, 3].numpy() - centre)) for each in cameras)
    slack = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * _SLACK_PIXELS + 1,) * 2)
    guides, target = [], torch.from_numpy(centre)
    for back in spiral(_VIEWS)[np.random.default_rng(0).permutation(_VIEWS)]:
        pose = looking_at(target + distance * back, target, torch.eye(3)[2])
        camera = PinholeCamera(pose, focal, focal, side / 2, side / 2, side, side, 0.01 * distance, _BLUR)
        covered = np.zeros((side, side), np.uint8)
        covered[tuple(project(camera, shell)[0].astype(int).T[::-1])] = 1
        clear = np.zeros((side, side, 4), np.uint8)
        guide = make_target(camera, clear, cv2.dilate(covered, slack) == 0, (1.0, 1.0, 1.0), side * side)
        guides.append(guide._replace(shrink=max(sharpest * distance / focal, 1)))
    return guides
