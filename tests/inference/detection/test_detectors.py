import math

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from hf_fer import SAMPLE_PHOTO, HfFerError
from hf_fer.inference.detection.base import Detection, suppress_overlaps
from hf_fer.inference.detection.boxes import compute_intersection_over_min_area, select_local_maxima
from hf_fer.inference.detection.loading import load_detector
from hf_fer.inference.detection.multiscale import sample_region
from hf_fer.inference.media.image import LazyImage, read_image


@pytest.fixture(scope="module")
def detector(detector_choice):
    return load_detector(detector_choice)


def assert_detected(detector, image, *faces):
    detections = detector.detect_faces(image)
    assert len(detections) == len(faces)
    for x, y, side in faces:
        assert any(
            math.dist(f.center, (x, y)) < 0.2 * side and 0.8 < f.side_length / side < 1.35 for f in detections
        )


@pytest.mark.parametrize(
    ("size", "faces"),
    [
        ((72, 90), [(36, 45, 40)]),
        ((800, 600), [(600, 200, 36)]),
        ((800, 600), [(200, 300, 260), (600, 150, 60)]),
        ((3000, 2000), [(1500, 1000, 1500)]),
        ((3000, 2000), [(2400, 700, 70)]),
        ((5000, 400), [(4000, 200, 120)]),
        ((600, 600), [(300, 300, 600)]),
    ],
    ids=["thumbnail", "small", "near and far", "huge", "far in a large photo", "panorama", "tight crop"],
)
def test_detect_faces_localizes_faces_of_any_size(detector, scene, size, faces):
    assert_detected(detector, scene(size, *faces), *faces)
    assert_detected(detector, scene(size, *faces).convert("L"), *faces)


def test_detect_faces_returns_each_face_of_large_group_once(detector, scene):
    faces = [(70 + 118 * column, 60 + 110 * row, 62 - 7 * row) for row in range(4) for column in range(14)]
    assert_detected(detector, scene((1700, 480), *faces), *faces)


@pytest.mark.parametrize("degrees", [-40, 35])
def test_detect_faces_estimates_large_roll(detector, scene, degrees):
    (face,) = detector.detect_faces(scene((400, 300), (200, 150, 100), roll=degrees))
    assert math.degrees(face.roll) == pytest.approx(degrees, abs=12)


def test_detect_faces_returns_nothing_for_faceless_images(detector):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8))
    suit = Image.open(SAMPLE_PHOTO).crop((0, 220, 512, 512))
    for image in (noise, suit, Image.new("RGB", (1, 1)), Image.new("RGB", (3000, 2), "white")):
        assert detector.detect_faces(image) == []


def test_yunet_output_matches_opencv(yunet_path, reference_data_directory):
    pixels = np.asarray(read_image(reference_data_directory / "data" / "photos" / "city.jpg"))[:544]
    _, expected = cv2.FaceDetectorYN.create(str(yunet_path), "", (800, 544), 0.7).detect(pixels[..., ::-1])
    expected[:, 2:4] += expected[:, :2]
    _, rows = load_detector(yunet_path).run_network(pixels[None], 0.7)
    assert len(expected) > 10
    assert all(np.abs(rows - face).max(1).min() < 0.01 for face in expected)


def test_multiscale_yunet_includes_opencv_detections_at_640_pixels(yunet_path, reference_data_directory):
    detector = load_detector(yunet_path)
    for path in (reference_data_directory / "data" / "photos").iterdir():
        image = read_image(path)
        scale = min(1, 640 / max(image.size))
        small = cv2.resize(np.asarray(image), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        _, faces = cv2.FaceDetectorYN.create(str(yunet_path), "", small.shape[1::-1], 0.8).detect(
            small[..., ::-1]
        )
        detections = detector.detect_faces(image)
        for x, y, width, height in faces[:, :4] / scale:
            assert any(
                compute_intersection_over_min_area((x, y, x + width, y + height), face.box) > 0.7
                for face in detections
            ), path.name


def test_load_detector_rejects_invalid_file(color_model):
    for file in (SAMPLE_PHOTO, color_model / "model.onnx", "yunnet"):
        with pytest.raises(HfFerError, match=r"is not (YuNet|a file)"):
            load_detector(file)


@given(st.floats(0.15, 2), st.floats(-3, 3), st.integers(-15, 15), st.integers(-15, 15))
def test_sample_region_maps_point_to_expected_position(scale, roll, right, down):
    image = Image.new("RGB", (300, 200))
    image.paste((255, 255, 255), (142 + right, 92 + down, 158 + right, 108 + down))
    weights = sample_region(LazyImage(image), (150, 100), (160, 140), scale, roll)[..., 0].astype(float)
    y, x = ((np.indices(weights.shape) + 0.5) * weights).sum((1, 2)) / weights.sum()
    rotated = right * math.cos(roll) + down * math.sin(roll), down * math.cos(roll) - right * math.sin(roll)
    assert (x - 80, y - 70) == pytest.approx((rotated[0] * scale, rotated[1] * scale), abs=0.4)


@given(st.lists(st.tuples(st.floats(-50, 150), st.floats(-50, 150), st.floats(1, 80), st.floats(0, 1))))
def test_suppress_overlaps_is_idempotent_and_covers_all_inputs(squares):
    faces = [Detection((x, y, x + side, y + side), None, score) for x, y, side, score in squares]
    kept = suppress_overlaps(faces)
    assert suppress_overlaps(kept) == kept
    assert all(
        any(compute_intersection_over_min_area(face.box, other.box) >= 0.5 for other in kept)
        for face in faces
    )
    for x, y, width, height in (face.clip_box((100, 60)) for face in kept):
        assert 0 <= x < x + width <= 100 and 0 <= y < y + height <= 60


def test_load_detector_names_replacement_for_cascade():
    with pytest.raises(HfFerError, match="Use `bundled`"):
        load_detector("cascade")


@given(st.integers(1, 300))
def test_select_local_maxima_matches_opencv(box_count):
    squares = np.random.default_rng(box_count).integers(1, 41, (box_count, 3)).tolist()
    rectangles = [(x, y, side, side) for x, y, side in squares]
    boxes = np.array([(x, y, x + side, y + side) for x, y, side in squares], float)
    scores = 0.1 + np.random.default_rng(0).random(len(squares))
    assert select_local_maxima(boxes, scores, 0.25) == list(cv2.dnn.NMSBoxes(rectangles, scores, 0, 0.25))
