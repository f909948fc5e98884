import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from hf_fer import SAMPLE_PHOTO
from hf_fer.preprocess import FaceSpec, crop_face, to_pixel_values, warp_region

SPEC = FaceSpec(48)
PHOTO = Image.open(SAMPLE_PHOTO).convert("RGB")
UPRIGHT_LANDMARKS = np.array([[-20, -12], [20, -12], [0, 8], [-15, 28], [15, 28]])


def compute_mean_error(face, region):
    """Return the mean difference in gray levels between a crop and Pillow's resize of `region`."""
    expected = region.resize(face.size, Image.Resampling.LANCZOS)
    return np.abs(np.asarray(face, float) - np.asarray(expected)).mean()


@given(st.integers(-60, 480), st.integers(-60, 480), st.integers(48, 500))
def test_crop_face_returns_square_around_box_with_replicated_border(x, y, side):
    # Red and green encode the position, with a slope of one level per pixel between flat borders.
    ramp = np.abs((np.clip(np.arange(512), 16, 495) - 16) % 480 - 240).astype(np.uint8)
    pixels = np.stack(np.broadcast_arrays(ramp, ramp[:, None], np.uint8(77)), axis=-1)
    padded = Image.fromarray(np.pad(pixels, ((100, 500), (100, 500), (0, 0)), "edge"))
    face = crop_face(Image.fromarray(pixels), (x + side / 8, y, x + side * 7 / 8, y + side), None, SPEC)
    assert face.mode == "RGB" and face.size == (48, 48)
    # Rounding may cost one level in two of the three channels.
    assert compute_mean_error(face, padded.crop((x + 100, y + 100, x + 100 + side, y + 100 + side))) < 0.7


@pytest.mark.parametrize("side", [48, 64, 96, 192])
def test_crop_face_matches_lanczos_resize(side):
    box = (174, 68, 174 + side, 68 + side)
    assert compute_mean_error(crop_face(PHOTO, box, None, SPEC), PHOTO.crop(box)) < 1


@given(st.floats(-180, 180))
def test_crop_face_removes_roll(degrees):
    box, center, angle = (174, 68, 274, 168), (224, 118), math.radians(degrees)
    clockwise = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
    landmarks = (UPRIGHT_LANDMARKS @ clockwise + center).ravel()
    rotated = PHOTO.rotate(-degrees, Image.Resampling.BICUBIC, center=center)
    assert compute_mean_error(crop_face(rotated, box, landmarks, SPEC), PHOTO.crop((179, 73, 269, 163))) < 1.2
    # An error of one degree gives 4.
    assert compute_mean_error(crop_face(rotated, box, None, SPEC, roll=angle), PHOTO.crop(box)) < 1.4


@given(st.integers(1, 9), st.integers(1, 9), st.floats(-99, 99), st.floats(-99, 99), st.floats(0, 3000))
def test_crop_face_preserves_constant_image_for_any_box(width, height, x, y, side):
    face = crop_face(Image.new("L", (width, height), 77), (x, y, x + side, y + side), None, SPEC)
    assert face.getcolors() == [(face.width**2, (77, 77, 77))]


def test_crop_face_does_not_alias():
    stripes = Image.fromarray(np.tile(np.uint8([0, 255]), (1000, 500)))
    assert np.asarray(crop_face(stripes, (20, 20, 980, 980), None, SPEC)).std() < 1


def test_pixel_values_equal_the_stock_processors(tmp_path):
    transformers = pytest.importorskip("transformers")
    spec = FaceSpec(48, mean=(0.4, 0.5, 0.6), std=(0.2, 0.3, 0.4))
    spec.save(tmp_path)
    assert FaceSpec.is_supported_processor(tmp_path) and FaceSpec.load(tmp_path) == spec
    face = PHOTO.crop((170, 60, 280, 180))
    # torchvision rounds the resized pixels differently, by one gray level at most.
    for backend, tolerance in [("pil", 1e-5), ("torchvision", 1.01 / 255 / 0.2)]:
        processor = transformers.AutoImageProcessor.from_pretrained(tmp_path, backend=backend)
        expected = processor(face, return_tensors="pt").pixel_values.numpy()
        assert to_pixel_values([face], spec) == pytest.approx(expected, abs=tolerance)


@given(st.sampled_from([0.3, 0.7, 1, 1.6, 3.4, 5, 9]), st.sampled_from([0, 0.4, -2]), st.booleans())
def test_warp_region_samples_expected_positions(step, roll, antialias):
    # Red and green are x and y, halved.
    ramp = (np.arange(512) // 2).astype(np.uint8)
    image = Image.fromarray(np.stack(np.broadcast_arrays(ramp, ramp[:, None], np.uint8(77)), axis=-1))
    pixels = warp_region(image, (250.3, 260.8), (32, 24), step, roll, antialias)
    rows, columns = np.mgrid[:24, :32]
    positions = 250.3 + 260.8j + step * np.exp(1j * roll) * (columns - 15.5 + 1j * (rows - 11.5))
    expected = np.stack([positions.real / 2 - 0.5, positions.imag / 2 - 0.5, np.full(rows.shape, 77)], -1)
    assert np.abs(pixels - expected).max() < 1.5


@pytest.mark.parametrize(("step", "roll"), [(2.1, 0), (3.4, 0), (2.5, 0.4), (2.5, -2)])
def test_large_warp_matches_small_warp_at_same_center(step, roll):
    smooth = PHOTO.resize((32, 32)).resize(PHOTO.size, Image.Resampling.BICUBIC)
    large, small = (warp_region(smooth, (250.3, 260.8), (side, side), step, roll) for side in (256, 64))
    assert np.abs(large[96:160, 96:160].astype(int) - small).mean() < 0.6


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("side", [64, 256])
def test_warp_region_averages_alternating_lines(axis, side):
    lines = Image.fromarray((255 * (np.indices((600, 600))[axis] % 2)).astype(np.uint8))
    assert (warp_region(lines, (300, 300), (side, side), 2, 0) == 128).all()


@pytest.mark.parametrize("step", [0.5, 1, 2, 9])
def test_warp_region_is_black_outside_image(step):
    pixels = warp_region(Image.new("RGB", (200, 200), "white"), (0, 100), (16, 8), step, 0)
    assert (pixels[:, :7] == 0).all() and (pixels[:, 9:] == 255).all()
