"""Saves the images of all sources under one run of numbers."""

from pathlib import Path

from hardmine_nerf.posing.shot import Shot
from hardmine_nerf.posing.sources.listing import Listing
from hardmine_nerf.posing.sources.photos import save_photos
from hardmine_nerf.posing.sources.video import save_frames


def save_shots(listing: Listing, folder: Path, frames: int | None, longest_side: int) -> list[Shot]:
    shots = save_photos(listing.photos, folder, longest_side)
    for clip, video in enumerate(listing.videos):
        (own := folder / "clip").mkdir()
        for saved, seconds in save_frames(video.path, own, frames, longest_side).items():
            name = f"frame_{len(shots) + 1:05d}{Path(saved).suffix}"
            (own / saved).rename(folder / name)
            shots.append(Shot(name, f"the frame at {seconds:.2f} s", f"clip {clip}", clip, seconds))
        own.rmdir()
    return shots
