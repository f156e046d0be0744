"""Videos as phones, camcorders and editors save them give the frames that a clean one would."""

import shutil

import numpy as np
import pytest
from footage import H264, HEVC, ffmpeg, saved
from PIL import Image

from hardmine_nerf.posing.sources.video import choose_frames, share_frames
from hardmine_nerf.settings import InputError

TAGGED = "scale=out_color_matrix=bt709,format=yuv420p,setparams=color_trc=bt709:color_primaries=bt709:colorspace=bt709"


@pytest.fixture
def pan(shot, tmp_path):
    """Films a window of 160 x 120 that slides over a photo by 2 pixels a frame."""

    def film(name, count=30, filters="null", *options, speed=2):
        window = f"format=rgb24,crop=160:120:'n*{speed}':60,{filters}"
        source = ["-framerate", 30, "-loop", 1, "-i", shot[0] / "0.png"]
        ffmpeg(*source, "-frames:v", count, "-vf", window, *H264, *options, tmp_path / name)
        return tmp_path / name

    return film


def error_of(frame, out, shot, frames_a_second=30):
    """Against the window at its time."""
    left = 2 * round(frame.seconds * frames_a_second)
    truth = Image.open(shot[0] / "0.png").convert("L").crop((left, 60, left + 160, 180))
    return np.abs(np.asarray(Image.open(out / frame.name).convert("L"), float) - np.asarray(truth)).mean()


@pytest.mark.parametrize(
    ("colours", "most"),
    [
        ("null", 3),
        ("zscale=p=smpte432", 3),
        ("zscale=t=arib-std-b67:p=bt2020:m=bt2020nc:npl=203,format=yuv420p10le", 7),
        ("zscale=t=smpte2084:p=bt2020:m=bt2020nc:npl=203,format=yuv420p10le", 7),
    ],
)
def test_turned_wide_gamut_and_hdr_videos_give_the_plain_ones_frames(shot, tmp_path, colours, most):
    filters = f"transpose=1,{TAGGED},{colours}"
    ffmpeg("-i", shot[0] / "%d.png", "-frames:v", 3, "-vf", filters, *HEVC, tmp_path / "flat.mp4")
    ffmpeg("-display_rotation", 90, "-i", tmp_path / "flat.mp4", "-c", "copy", tmp_path / "turned.mp4")
    name = saved(tmp_path / "turned.mp4", out=tmp_path / "out")[1].name
    # Shrunk, as a video keeps colour at half its size.
    frame, photo = (
        np.asarray(Image.open(path).reduce(8), float) for path in (tmp_path / "out" / name, shot[0] / "1.png")
    )
    assert frame.shape == photo.shape and np.abs(frame - photo).mean() < most


def test_frames_are_sharp_and_follow_the_motion():
    sharpness, motion = np.where(np.arange(300) % 3 == 1, 9.0, 1.0), np.where(np.arange(300) < 150, 0.0, 1.0)
    chosen = np.array(choose_frames(sharpness, motion, 20))
    assert len(chosen) == 20 and (chosen % 3 == 1).all() and (chosen < 150).sum() <= 2 and np.diff(chosen).min() > 2
    assert share_frames(31, [20, 10, 0.01]) == [20, 10, 1]


def test_reference_frames_alone_are_saved_under_their_own_times(pan, shot, tmp_path):
    shots = saved(pan("a.mp4", 60, "null", "-bf", 2), out=tmp_path / "out", frames=5)
    assert len(shots) == 5 and max(error_of(each, tmp_path / "out", shot) for each in shots) < 2


def test_clips_share_the_frames_and_a_live_photos_clip_is_none(pan, shot, tmp_path, capsys):
    pan("long.MOV", 40), pan("short.mkv", 20)
    shutil.copy(tmp_path / "long.MOV", tmp_path / "IMG_1.MOV")
    shutil.copy(shot[0] / "0.png", tmp_path / "IMG_1.PNG")
    for name in ("broken.mp4", "notes.txt"):
        (tmp_path / name).write_text("no video")
    shots, said = saved(tmp_path, out=tmp_path / "out", frames=6), capsys.readouterr().out
    assert [each.clip for each in shots] == [None, 0, 0, 0, 0, 1, 1] and shots[-1].origin.endswith("s of short.mkv")
    assert "Live Photos: IMG_1.MOV" in said and "videos: notes.txt" in said and "broken.mp4 can't be read" in said
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [each.name for each in shots]


def test_a_video_may_change_its_size_orientation_and_rate(pan, tmp_path, capsys):
    parts = [pan("a.ts", 20), pan("b.ts", 20, "transpose", "-r", 24), pan("c.ts", 20, "scale=80:120,setsar=2")]
    (tmp_path / "all.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    shots = saved(tmp_path / "all.ts", out=tmp_path / "out", frames=9)
    sizes = {each.camera: Image.open(tmp_path / "out" / each.name).size for each in shots}
    assert len(shots) == 9 and list(sizes.values()) == [(160, 120), (120, 160), (160, 120)]
    assert capsys.readouterr().out == ""


def test_black_bars_are_cropped(pan, tmp_path):
    shots = saved(pan("a.mp4", 15, "pad=320:120:80:0"), out=tmp_path / "out", frames=3)
    for frame in (np.asarray(Image.open(tmp_path / "out" / each.name)) for each in shots):
        assert frame.shape[0] == 120 and 152 <= frame.shape[1] <= 160 and frame.mean((0, 2)).min() > 20


@pytest.mark.parametrize("flags", [("null", "-flags", "+ildct+ilme"), ("setfield=prog",)])
def test_an_interlaced_video_loses_its_combs_flagged_or_not(pan, shot, tmp_path, flags):
    video = pan("a.mp4", 20, f"tinterlace=interleave_top,{flags[0]}", *flags[1:])
    shots = saved(video, out=tmp_path / "out", frames=3)
    ffmpeg("-i", video, "-frames:v", 1, tmp_path / "out/combed.png")
    combed = error_of(shots[0]._replace(name="combed.png", seconds=0), tmp_path / "out", shot)
    assert max(error_of(each, tmp_path / "out", shot) for each in shots) < 0.7 * combed


def test_only_a_damaged_video_is_called_so(pan, tmp_path, capsys):
    times = "settb=1/600,setpts='if(lt(N,25),N*25,625+(N-25)*5)'"
    timing = ["-fps_mode", "passthrough", "-enc_time_base", "1/600", "-movflags", "faststart"]
    whole = pan("sound.mov", 40, times, *timing).read_bytes()
    assert len(saved(tmp_path / "sound.mov", out=tmp_path / "sound")) == 40 and capsys.readouterr().out == ""
    middle = 3 * len(whole) // 4
    for name, data in (("cut", whole[:middle]), ("holed", whole[:middle] + bytes(900) + whole[middle + 900 :])):
        (tmp_path / f"{name}.mov").write_bytes(data)
        assert saved(tmp_path / f"{name}.mov", out=tmp_path / name)
        assert f"{name}.mov is damaged" in capsys.readouterr().out


def test_a_video_that_does_not_move_is_refused(pan, tmp_path):
    video = pan("a.mp4", 20, "noise=alls=8:allf=t,setpts=N/TB", "-r", 1, speed=0)
    with pytest.raises(InputError, match=r"The camera doesn't move in .*a\.mp4"):
        saved(video, out=tmp_path / "out")
