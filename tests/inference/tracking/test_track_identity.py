"""A track holds one subject, whatever the sampling rate and the timing of `push`."""

import math
from itertools import count

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance

from hf_fer import HfFerError, Recognizer
from hf_fer.inference.media.video import Frame
from hf_fer.inference.pipeline import video

BACKDROP = Image.new("RGB", (200, 200), (120, 120, 120))


@pytest.fixture(scope="module")
def recognizer(color_model, detector_choice):
    return Recognizer.from_pretrained(color_model, detector=detector_choice, threads=1)


@pytest.fixture(scope="module")
def subjects(scene):
    """One face at one position under different hair, so that the face crops are nearly equal."""
    images = [scene(BACKDROP.size, (100, 100, 80)) for _ in range(3)]
    for image, color in zip(images[1:], ("black", "white"), strict=True):
        ImageDraw.Draw(image).ellipse((40, 28, 160, 175), outline=color, width=23)
    return images


def read_track_ids(recognizer, images, rate=10):
    frames = (Frame(index, index / rate, image.copy) for index, image in enumerate(images))
    results = recognizer.live().process_frames(frames, threads=1)
    return [[face.track for face in sorted(result.faces, key=lambda face: face.box.x)] for result in results]


def get_centers(result):
    return [(x + width / 2, y + height / 2) for x, y, width, height in (face.box for face in result.faces)]


def join_tiles(*tiles):
    return Image.fromarray(np.hstack(tiles))


@pytest.mark.parametrize("gap_length", [0, 3])
def test_consecutive_subjects_get_one_track_each(recognizer, subjects, gap_length):
    images = [image for subject in subjects for image in [subject] * 5 + [BACKDROP] * gap_length]
    expected = [ids for index in range(3) for ids in [[index]] * 5 + [[]] * gap_length]
    assert read_track_ids(recognizer, images) == expected


def test_swapped_tiles_do_not_keep_the_ids_of_their_positions(recognizer, subjects):
    images = [join_tiles(subjects[0], subjects[1])] * 5 + [join_tiles(subjects[1], subjects[0])] * 5
    track_ids = read_track_ids(recognizer, images)
    assert len(track_ids[0]) == 2
    followed = track_ids[0][::-1]
    assert track_ids == [track_ids[0]] * 5 + [followed] * 5


def test_scene_change_does_not_pass_an_id_to_another_subject(recognizer, subjects):
    first, second = (
        join_tiles(subjects[0], BACKDROP),
        join_tiles(subjects[1], Image.new("RGB", BACKDROP.size)),
    )
    assert (
        read_track_ids(recognizer, [first] * 5 + [second] * 5 + [first] * 5)
        == [[0]] * 5 + [[1]] * 5 + [[0]] * 5
    )


def test_exposure_change_keeps_the_track(recognizer, subjects):
    darker = ImageEnhance.Brightness(subjects[0]).enhance(0.7)
    assert read_track_ids(recognizer, [subjects[0]] * 5 + [darker] * 5) == [[0]] * 10


def test_disturbance_of_one_frame_keeps_the_track(recognizer, subjects):
    assert read_track_ids(recognizer, [subjects[0]] * 5 + [subjects[1]] + [subjects[0]] * 5) == [[0]] * 11


def test_studio_portraits_get_one_track_per_subject_through_a_smile(
    color_model, yunet_path, reference_data_directory
):
    directory = reference_data_directory / "data" / "london"
    names = sorted(path.name for path in (directory / "neutral").iterdir())[:10]
    paths = [directory / label / name for name in names for label in ("neutral", "happiness")]
    images = [image for path in paths for image in [Image.open(path).resize((240, 240))] * 4]
    recognizer = Recognizer.from_pretrained(color_model, detector=yunet_path, threads=1)
    assert read_track_ids(recognizer, images) == [[index] for index in range(10) for _ in range(8)]


def test_low_fps_gives_the_tracks_of_the_full_rate(recognizer, scene, write_video, tmp_path):
    """Two identical faces exchange positions between the sampled frames, so only motion identifies them."""
    offsets = [70 * np.exp(1j * math.pi * index / 12) for index in range(25)]
    images = [
        scene((260, 260), *((130 + point.real, 130 + point.imag, 56) for point in (offset, -offset)))
        for offset in offsets
    ]
    path = write_video(tmp_path / "orbit.mp4", images, rate=24)
    full_rate, sampled = list(recognizer.stream(path)), list(recognizer.stream(path, fps=2))
    assert [result.frame for result in sampled] == [0, 12, 24]
    for result in sampled:
        assert [face.track for face in result.faces] == [0, 1]
        np.testing.assert_allclose(get_centers(result), get_centers(full_rate[result.frame]), atol=8)


def push_color_change(recognizer, image, times):
    """Push `image` and then a redder copy, and return the probability of red after each push."""
    redder = Image.fromarray((np.asarray(image) * [1, 0.9, 0.9]).astype(np.uint8))
    live = recognizer.live(smooth=0.5)
    results = [live.push(redder if index else image, time) for index, time in enumerate(times)]
    return [result.faces[0].probabilities["red"] for result in results]


@pytest.mark.parametrize("call_interval", [1e-4, 10.0])
def test_push_without_time_ignores_the_wall_clock(recognizer, subjects, monkeypatch, call_interval):
    expected = push_color_change(recognizer, subjects[0], [index / 25 for index in range(6)])
    ticks = count(step=call_interval)
    monkeypatch.setattr(video, "clock", type("Clock", (), {"monotonic": ticks.__next__}))
    assert push_color_change(recognizer, subjects[0], [None] * 6) == pytest.approx(expected, abs=0.003)
    assert expected[-1] > expected[0] + 0.01


@pytest.mark.parametrize("times", [(1, 0), (1e6, 0, 0.1), (0, 0), (-5, -4), (3, None, 1)])
def test_push_accepts_times_in_any_order(recognizer, subjects, times):
    live = recognizer.live(smooth=0.5)
    for time in times:
        result = live.push(subjects[0], time)
        assert [face.track for face in result.faces] == [0]
        assert sum(result.faces[0].probabilities.values()) == pytest.approx(1)
        assert time is None or result.time == time


def test_push_reports_a_new_face_at_once_without_time(recognizer, subjects):
    live = recognizer.live()
    images = join_tiles(subjects[0], BACKDROP), join_tiles(subjects[0], subjects[0])
    assert [len(live.push(image).faces) for image in images] == [1, 2]


@pytest.mark.parametrize("time", [math.nan, math.inf])
def test_push_rejects_a_time_that_is_not_finite(recognizer, time):
    with pytest.raises(HfFerError, match="must be a finite number"):
        recognizer.live().push(BACKDROP, time)
