"""Cropping, resizing and normalization, from an image to a model's input."""

import cmath
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hf_fer.errors import HfFerError

SPEC_FILE = "preprocessor_config.json"

_DEFAULT_LANDMARK_CROP_SCALE = 0.9  # stored datasets without a `crop_scale` column depend on this value
_MIN_DIAGONAL_PIXELS = 200 * 200  # a smaller warp's time is mostly call overhead

Point = tuple[float, float]
Triple = tuple[float, float, float]
_Bounds = tuple[int, int, int, int]


@dataclass(frozen=True)
class FaceSpec:
    """A model's input size and normalization. It is saved as a stock `ViTImageProcessor`."""

    size: int
    mean: Triple = (0.485, 0.456, 0.406)
    std: Triple = (0.229, 0.224, 0.225)

    @classmethod
    def load(cls, directory: Path, allow_bgr: bool = False) -> FaceSpec:
        """Read the size and normalization from a preprocessor_config.json. Every runtime uses this reader.

        A processor that flips the channels to BGR is rejected, unless `allow_bgr` is set for fine-tuning.
        """
        path = directory / SPEC_FILE
        try:
            saved = {
                key: value for key, value in dict(json.loads(path.read_bytes())).items() if value is not None
            }
            spec = cls(_parse_size(saved), *_parse_normalization(saved))
        except FileNotFoundError as error:
            raise HfFerError(
                f"{directory} is not a complete model: it has no {SPEC_FILE}. Check the name."
            ) from error
        except (KeyError, TypeError, ValueError) as error:
            raise HfFerError(f"{path} is damaged ({error}). Save or download the model again.") from error
        if saved.get("do_flip_channel_order") and not allow_bgr:
            raise HfFerError(
                f"{path} sets do_flip_channel_order, but hf-fer passes RGB. Fine-tune it with `hf-fer train`."
            )
        return spec

    @staticmethod
    def is_supported_processor(directory: Path) -> bool:
        """Whether the directory's image processor does nothing that a `FaceSpec` cannot express."""
        try:
            saved = json.loads((directory / SPEC_FILE).read_bytes())
            return (
                saved["image_processor_type"].startswith("ViTImageProcessor")
                and saved["size"]["height"] == saved["size"]["width"]
                and saved.get("resample", Image.Resampling.BILINEAR) == Image.Resampling.BILINEAR
                and saved.get("do_resize", True)
            )
        except OSError, ValueError, KeyError, TypeError:
            return False

    def save(self, directory: Path) -> None:
        saved = {
            "image_processor_type": "ViTImageProcessor",
            "size": {"height": self.size, "width": self.size},
            "resample": int(Image.Resampling.BILINEAR),
            "image_mean": self.mean,
            "image_std": self.std,
        }
        (directory / SPEC_FILE).write_text(json.dumps(saved, indent=2) + "\n", encoding="utf-8")

    def get_scale_and_offset(self) -> tuple[np.ndarray, np.ndarray]:
        """Return two (3, 1, 1) arrays; `pixels * scale + offset` normalizes pixels in 0..255."""
        mean, std = (np.array(values, np.float32).reshape(3, 1, 1) for values in (self.mean, self.std))
        return 1 / (255 * std), -mean / std


def _parse_size(processor: dict[str, Any]) -> int:
    size = (processor.get("do_center_crop") and processor.get("crop_size")) or processor.get("size", 224)
    if isinstance(size, dict):
        size = size.get("height") or size["shortest_edge"]
    return int(size[0] if isinstance(size, list) else size)


def _parse_normalization(processor: dict[str, Any]) -> tuple[Triple, Triple]:
    """Fold every affine step of an image processor into a mean and a std for pixels in [0, 1]."""
    mean, std = (
        np.broadcast_to(np.asarray(processor.get(key, 0.5), np.float64), 3)
        for key in ("image_mean", "image_std")
    )
    extra_std = std if processor.get("include_top") else 1  # EfficientNet divides by it twice
    # MobileViT, the processor with `do_flip_channel_order`, does not normalize.
    if not processor.get("do_normalize", "do_flip_channel_order" not in processor):
        mean, std = np.zeros(3), np.ones(3)
    scale = 255.0
    if processor.get("do_rescale", True):
        scale *= processor.get("rescale_factor", 1 / 255)
        mean = mean + bool(processor.get("rescale_offset"))
    if not (scale > 0 and (std > 0).all()):
        raise ValueError("rescale_factor and image_std must be above 0")
    return tuple((mean / scale).tolist()), tuple((std * extra_std / scale).tolist())


def estimate_roll(landmarks: Sequence[float]) -> float:
    """Return the clockwise roll angle in radians, from the eyes, nose tip and mouth corners as flat x, y."""
    left_eye, right_eye, _, left_corner, right_corner = map(
        complex, landmarks[::2], landmarks[1::2], strict=True
    )
    across = right_eye - left_eye
    down = (left_corner + right_corner - left_eye - right_eye) / 2
    # The eyes coincide in a profile, so the vector from the eyes to the mouth contributes too.
    return cmath.phase(across - 1j * down)


def crop_face(
    image: Image.Image,
    box: Sequence[float],
    landmarks: Sequence[float] | None,
    spec: FaceSpec,
    roll: float = 0.0,
    crop_scale: float | None = None,
) -> Image.Image:
    """Return an RGB crop of `spec.size` with FER2013's framing and a roll angle of 0.

    `box` is x1, y1, x2, y2. `roll`, in radians, is used only if `landmarks` is None. `crop_scale` is
    the crop's side relative to the box's longer side: by default 0.9 with `landmarks`, and 1 without.
    """
    x1, y1, x2, y2 = box
    x, y, side = (x1 + x2) / 2, (y1 + y2) / 2, max(x2 - x1, y2 - y1, 1)
    side *= crop_scale or (1 if landmarks is None else _DEFAULT_LANDMARK_CROP_SCALE)
    if landmarks is not None:
        roll = estimate_roll(landmarks)
    size = min(max(spec.size, round(side)), 2 * spec.size)
    is_bicubic = size < 2 * spec.size  # four times as slow, and downscaling by 2 removes most of its gain
    face = _warp_accurately(image, (x, y), (size, size), side / size, roll, is_bicubic)
    # The bilinear filter of `resize_crop` would leave the crop less sharp than nearly all of FER2013.
    return face.resize((spec.size, spec.size), Image.Resampling.LANCZOS)


def warp_region(
    image: Image.Image, center: Point, size: tuple[int, int], step: float, roll: float, antialias: bool = True
) -> np.ndarray:
    """Return (H, W, 3) RGB samples around `center`, `step` pixels apart and rotated to remove `roll`.

    Samples outside `image` are black. The filters favor speed, which suits a detector's input. Without
    `antialias`, each sample reads at most 16 pixels at any `step`.
    """
    factor = max(int(step / 2), 1) if antialias else 1
    if factor > 1 or image.mode not in ("RGB", "RGBX"):
        box = _clip_bounds(_compute_bounds(center, size, step, roll, margin=factor), image.size)
        center, step = ((center[0] - box[0]) / factor, (center[1] - box[1]) / factor), step / factor
        image = _convert_to_rgb(image.reduce(factor, box))
    if step == 1 and not roll:
        warped = _apply_affine(image, center, size, step, roll, Image.Resampling.NEAREST)
    elif step < 1 and not roll:  # the separable filter takes a third of the time of the affine one
        left, top, *_ = bounds = _compute_bounds(center, size, step, roll, margin=1)
        x, y = center[0] - left, center[1] - top
        half_width, half_height = step * size[0] / 2, step * size[1] / 2
        region = x - half_width, y - half_height, x + half_width, y + half_height
        warped = image.crop(bounds).resize(size, Image.Resampling.BILINEAR, region)
    elif step < 1:
        warped = _apply_affine(image, center, size, step, roll, Image.Resampling.BILINEAR)
    elif antialias and step >= 2 and size[0] * size[1] >= _MIN_DIAGONAL_PIXELS:
        return _average_diagonal_samples(image, center, size, step, roll)
    else:  # averaging nearest samples takes half the time of Pillow's bilinear filter, or less
        count = 2 if step < 8 else 4
        fine_size = count * size[0], count * size[1]
        warped = _apply_affine(image, center, fine_size, step / count, roll, Image.Resampling.NEAREST)
        warped = warped.reduce(count)
    return np.asarray(_convert_to_rgb(warped))


def _average_diagonal_samples(
    image: Image.Image, center: Point, size: tuple[int, int], step: float, roll: float
) -> np.ndarray:
    """Average two nearest samples on each pixel's diagonal, in less than half the time of 2x2 samples."""
    offset = cmath.rect(step / 4, roll) * (1 + 1j)
    first, second = (
        np.asarray(_convert_to_rgb(_apply_affine(image, point, size, step, roll, Image.Resampling.NEAREST)))
        for point in ((center[0] + sign * offset.real, center[1] + sign * offset.imag) for sign in (-1, 1))
    )
    return (first | second) - ((first ^ second) >> 1)  # the mean, without overflowing uint8


def _warp_accurately(
    image: Image.Image, center: Point, size: tuple[int, int], step: float, roll: float, is_bicubic: bool
) -> Image.Image:
    factor = max(1, round(step))  # an affine transform does not antialias
    bounds = _compute_bounds(center, size, step, roll, margin=2 * factor)
    left, top, _, _ = box = _clip_bounds(bounds, image.size)
    region = _convert_to_rgb(image.reduce(factor, box))
    if box != bounds:
        columns = np.arange((bounds[0] - left) // factor, (bounds[2] - left) // factor + 1)
        rows = np.arange((bounds[1] - top) // factor, (bounds[3] - top) // factor + 1)
        region = Image.fromarray(np.asarray(region).take(rows, 0, mode="clip").take(columns, 1, mode="clip"))
        left, top = left + int(columns[0]) * factor, top + int(rows[0]) * factor
    center = (center[0] - left) / factor, (center[1] - top) / factor

    def interpolate_pixels(resampling: Image.Resampling) -> np.ndarray:
        return np.asarray(_apply_affine(region, center, size, step / factor, roll, resampling))

    # Pillow rounds down. Both branches offset that bias, and preserve a constant image.
    bilinear = interpolate_pixels(Image.Resampling.BILINEAR)
    if not is_bicubic:
        return Image.fromarray(bilinear + (bilinear < interpolate_pixels(Image.Resampling.NEAREST)))
    # Pillow's bicubic kernel oversharpens (a = -1). Its mean with the bilinear one is close to Catmull-Rom.
    total = bilinear.astype(np.uint16) + interpolate_pixels(Image.Resampling.BICUBIC)
    return Image.fromarray(((total + 1) >> 1).astype(np.uint8))


def _apply_affine(
    image: Image.Image,
    center: Point,
    size: tuple[int, int],
    step: float,
    roll: float,
    resampling: Image.Resampling,
) -> Image.Image:
    axis = cmath.rect(step, roll)
    origin = complex(*center) - axis * complex(*size) / 2
    matrix = axis.real, -axis.imag, origin.real, axis.imag, axis.real, origin.imag
    return image.transform(size, Image.Transform.AFFINE, matrix, resampling)


def _compute_bounds(center: Point, size: tuple[int, int], step: float, roll: float, margin: int) -> _Bounds:
    """Return the bounding box of a warp's samples, enlarged by `margin` pixels."""
    (x, y), cos, sin = center, abs(step * math.cos(roll)), abs(step * math.sin(roll))
    half_width = (size[0] * cos + size[1] * sin) / 2 + margin
    half_height = (size[0] * sin + size[1] * cos) / 2 + margin
    left, top = math.floor(x - half_width), math.floor(y - half_height)
    return left, top, math.ceil(x + half_width), math.ceil(y + half_height)


def _clip_bounds(bounds: _Bounds, image_size: tuple[int, int]) -> _Bounds:
    """Return the intersection of `bounds` with the image, or else the nearest pixels."""
    width, height = image_size
    left, top = min(max(bounds[0], 0), width - 1), min(max(bounds[1], 0), height - 1)
    return left, top, max(min(bounds[2], width), left + 1), max(min(bounds[3], height), top + 1)


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    return image if image.mode == "RGB" else image.convert("RGB")


def resize_crop(face: Image.Image, size: int) -> Image.Image:
    """Resize the crop `face` to a square of `size`, with the filter of the stock image processor."""
    return face if face.size == (size, size) else face.resize((size, size), Image.Resampling.BILINEAR)


def resize_face(face: Image.Image, size: int) -> np.ndarray:
    """Return the RGB crop `face` as a (3, size, size) uint8 array."""
    return np.asarray(resize_crop(face, size)).transpose(2, 0, 1)


def to_pixel_values(faces: Sequence[Image.Image], spec: FaceSpec) -> np.ndarray:
    """Convert RGB crops to a model's (B, 3, S, S) float32 input."""
    scale, offset = spec.get_scale_and_offset()
    pixel_values = np.array([resize_face(face, spec.size) for face in faces], np.float32, order="C")
    pixel_values *= scale
    pixel_values += offset
    return pixel_values
