"""Videos, and frames from Python."""

import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import SCENES, run_lines
from PIL import Image

from pix2seq_wgpu import PictureError, VideoError

FRAMES = 30


@pytest.fixture(scope="module")
def frames():
    """Three shapes that drift to the right."""
    scene = np.asarray(Image.open(SCENES[2]).convert("RGB").resize((160, 120)))
    return np.stack([np.pad(scene, [(0, 0), (shift, FRAMES - shift), (0, 0)], "edge") for shift in range(FRAMES)])


@pytest.fixture(scope="module")
def clip(frames, tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "clip.mkv"
    raw = f"-v error -f rawvideo -pix_fmt rgb24 -s {160 + FRAMES}x120 -r 10 -i - -c:v ffv1"
    subprocess.run(["ffmpeg", *raw.split(), path], input=frames.tobytes(), check=True)
    return path


def children():
    return [child for task in Path("/proc/self/task").glob("*/children") for child in task.read_text().split()]


@pytest.mark.parametrize(
    ("keywords", "flags"),
    [({"track": True}, "--track"), ({"every": 7, "task": "segment,caption"}, "--every 7 --task segment,caption")],
)
def test_a_video_gives_the_commands_lines(model, clip, keywords, flags):
    results = list(model.stream(clip, **keywords))
    assert [result.to_dict(tokens=True) for result in results] == run_lines(clip, "--tokens", *flags.split())
    numbers = range(0, FRAMES, keywords.get("every", 1))
    assert [(result.path, result.frame, result.time) for result in results] == [(str(clip), n, n / 10) for n in numbers]
    assert len({result.plot().shape for result in results}) == 1


def test_tracks_reach_supervision_and_pickles(model, clip):
    results = list(model.stream(clip, track=True))
    assert len({frozenset(zip(result.track_ids, result.labels)) for result in results}) == 1
    last = pickle.loads(pickle.dumps(results[-1]))
    assert sorted(last.to_supervision().tracker_id) == [1, 2, 3] and np.array_equal(last.plot(), results[-1].plot())
    assert next(model.stream(clip)).track_ids is None


def test_a_frames_pixels_come_in_either_order(model, clip, frames):
    red_first, blue_first = (next(model.stream(clip, bgr=bgr)) for bgr in (False, True))
    assert np.abs(red_first.picture.astype(int) - frames[0]).mean() < 3
    assert np.array_equal(blue_first.picture, red_first.picture[..., ::-1])
    assert np.array_equal(blue_first.plot(), red_first.plot()[..., ::-1])


def test_frames_from_python_are_answered_one_by_one(model, frames):
    def camera(buffer=np.empty_like(frames[0])):
        for frame in frames:
            buffer[:] = frame[..., ::-1]
            yield buffer

    seen = []
    for result in model.stream(camera(), track=True, every=2, rate=10, bgr=True):
        assert np.array_equal(result.picture[..., ::-1], frames[result.frame])
        assert np.array_equal(result.boxes, model.predict(frames[result.frame]).boxes)
        seen.append((result.time, sorted(result.track_ids)))
    assert seen == [(number / 10, [1, 2, 3]) for number in range(0, FRAMES, 2)]
    assert len(list(model.stream(frames[:3], batch=2))) == 3


def test_leaving_the_loop_ends_ffmpeg(model, tmp_path):
    long = tmp_path / "long.mkv"
    subprocess.run(["ffmpeg", *"-v error -f lavfi -i color=s=640x480:d=30 -c:v ffv1".split(), long], check=True)
    before = children()
    for _ in model.stream(long):
        assert children() != before
        break
    assert children() == before


def test_a_cut_video_gives_its_frames_and_then_an_error(model, clip, tmp_path):
    cut, results = tmp_path / "cut.mkv", []
    cut.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    with pytest.raises(VideoError, match="cut.mkv: it is damaged or cut short"):
        results.extend(model.stream(cut))
    assert 0 < len(results) < FRAMES


def test_what_is_not_a_stream(model, clip, array, monkeypatch):
    with pytest.raises(FileNotFoundError):
        model.stream("absent.mp4")
    with pytest.raises(TypeError, match="not ndarray"):
        model.stream(array)
    with pytest.raises(PictureError, match="pass it to `stream`"):
        model.predict(clip)
    with pytest.raises(VideoError, match=r"rtsp://me:\*\*\*@127.0.0.1:1") as raised:
        list(model.stream("rtsp://me:hunter2@127.0.0.1:1/a"))
    assert "hunter2" not in str(raised.value)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(VideoError, match="ffmpeg"):
        model.stream(clip)
