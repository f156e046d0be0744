"""Saves the images of all sources under one run of numbers, and names each file that is left out."""

import math
from collections import Counter
from pathlib import Path

from hardmine_nerf.captures.record import some
from hardmine_nerf.caveats import warn
from hardmine_nerf.posing.shot import Shot
from hardmine_nerf.posing.sources.ffmpeg import Video, probe
from hardmine_nerf.posing.sources.listing import MAX_PHOTOS, Listing
from hardmine_nerf.posing.sources.photos import Copying, numbered, save_photos
from hardmine_nerf.posing.sources.source import Source
from hardmine_nerf.posing.sources.video import MAX_SECONDS, Clip, read_clip, save_frames, share_frames, usual_count
from hardmine_nerf.posing.verdict import FEWEST_SHOTS
from hardmine_nerf.settings import InputError

_LIVE_PHOTO_SECONDS = 6
_MOST_NAMED = 8


def save_shots(listing: Listing, folder: Path, frames: int | None, longest_side: int) -> list[Shot]:
    """The photos, and then each video's frames. Takes a listing that is unpacked."""
    if (count := len(listing.photos)) > MAX_PHOTOS:
        raise InputError(f"The source has {count:,} photos, and the limit is {MAX_PHOTOS:,}. Keep a few hundred")
    failures: list[InputError] = []
    videos = _probed(listing, failures)
    if frames is not None and listing.photos and not listing.videos:
        raise InputError("--frames is for a video, and the source has only photos")
    name_left_out(listing.left_out)
    clips = _read_clips(videos, frames, failures)
    if failures and not clips and not listing.photos:
        raise failures[0]
    for failure in failures:
        warn(f"{failure}. It is left out", "none")
    moving = {source: clip.seconds for source, clip in clips.items() if clip.scores.moves}
    if clips and not moving and len(clips) + len(listing.photos) < FEWEST_SHOTS:
        raise InputError(
            f"The camera doesn't move in {some([each.label for each in clips])}, and depth needs views from different "
            "places. Walk around the subject as you film"
        )
    counts = share_frames(frames or usual_count(sum(moving.values())), list(moving.values()))
    shares = dict(zip(moving, counts, strict=True))
    if still := [each.label for each in clips if each not in moving]:
        print(f"The camera doesn't move in {some(still)}, so one frame of each is used.")
    shots = list(save_photos(listing.photos, folder, Copying(longest_side)).values())
    for number, (source, clip) in enumerate(clips.items()):
        of_video = f" of {source.origin}" if len(clips) > 1 or listing.photos else ""
        saved = save_frames(clip, number, folder, shares.get(source, 1), longest_side)
        shots += [shot._replace(origin=shot.origin + of_video) for shot in saved]
    return numbered(shots, folder)


def name_left_out(left_out: dict[str, list[Source]]) -> None:
    """A line for each reason. Many files are counted by their folder and ending."""
    for reason, files in left_out.items():
        names = [each.origin for each in files]
        if len(files) > _MOST_NAMED:
            patterns = {name: (Path(name).parent / f"*{Path(name).suffix}").as_posix() for name in names}
            counts = Counter(patterns.values())
            grouped = (f"{each} ({counts[each]})" if counts[each] > 2 else name for name, each in patterns.items())
            names = list(dict.fromkeys(grouped))
        if files:
            print(f"Left out, as {reason}: {some(names, 3 * _MOST_NAMED)}.")


def _probed(listing: Listing, failures: list[InputError]) -> dict[Source, Video]:
    photos, videos = {each.path.with_name(each.path.stem.casefold()) for each in listing.photos}, {}
    for source in listing.videos:
        try:
            video = probe(source.path, source.label)
        except InputError as error:
            failures.append(error)
            continue
        # iCloud adds to the clip's name.
        has_photo = source.path.with_name(source.path.stem.casefold().removesuffix("_hevc")) in photos
        if video.seconds <= _LIVE_PHOTO_SECONDS and (has_photo or (video.is_live_photo and photos)):
            listing.left_out["the clips of Live Photos"].append(source)
        else:
            videos[source] = video
    _check_length(videos, sum(video.seconds for video in videos.values()))
    return videos


def _read_clips(videos: dict[Source, Video], frames: int | None, failures: list[InputError]) -> dict[Source, Clip]:
    lengths, clips = [video.seconds for video in videos.values()], {}
    shares = share_frames(frames or usual_count(sum(lengths)), lengths)
    for (source, video), wanted in zip(videos.items(), shares, strict=True):
        try:
            clips[source] = read_clip(video, wanted)
        except InputError as error:
            failures.append(error)
    _check_length(videos, sum(clip.seconds for clip in clips.values()))
    return clips


def _check_length(videos: dict[Source, Video], seconds: float) -> None:
    if seconds > MAX_SECONDS:
        named, minutes = some([each.label for each in videos]), math.ceil(seconds / 60)
        raise InputError(f"The video of {named} lasts {minutes} minutes, and the limit is {MAX_SECONDS // 60}. Trim it")
