"""Running a convolutional face detector on the tiles of an image and on regions of interest."""

import cmath
import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import batched, product
from typing import NamedTuple

import numpy as np

from hf_fer.inference.detection.base import Detection, suppress_overlaps
from hf_fer.inference.detection.boxes import select_local_maxima
from hf_fer.inference.detection.multiscale import MultiScaleDetector, sample_region
from hf_fer.inference.media.image import LazyImage
from hf_fer.preprocess import Point, estimate_roll

STRIDES = (8, 16, 32)
MIN_CORRECTED_ROLL = math.radians(8)
"""A region of interest with a smaller roll angle is not rotated."""

_NMS_IOU = 0.3
_REGION_SIZE, _REGION_FACE_SIZE = 96, 44  # the sides of a region of interest and of its face, in input pixels
_REGION_BATCH_SIZE = 32
_FULL_FRAME_THRESHOLD = 0.7  # such a detection is not refined
_TILE_STEP, _TILE_MARGIN = 896, 64  # tiles bound the memory of a pass
_MIN_TILE_CONTRAST = 4  # in gray levels; the network does not run on a more uniform tile


class Window(NamedTuple):
    """A network input of `size` that shows the image around `center`, at `scale` and without `roll`."""

    center: Point
    size: tuple[int, int]
    scale: float
    roll: float = 0.0


class NetworkDetector(MultiScaleDetector):
    """A detector whose network predicts a box, five landmarks and a score in each cell of three strides."""

    crop_scale: float
    """The side of a crop with FER2013's framing, relative to the longer side of this detector's box."""
    proposal_threshold: float
    detection_threshold: float
    redetection_threshold: float

    @abstractmethod
    def run_network(self, pixels: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        """Run on (B, H, W, 3) uint8 RGB `pixels`, where H and W are multiples of 32.

        Returns:
            For the N cells that score at least `threshold`: (N,) indices into the batch, and (N, 15) rows of
            box corners, landmarks and score.
        """

    def propose_in_tiles(self, image: LazyImage, scale: float, high_quality: bool = True) -> list[Detection]:
        """Return the proposals in all tiles of `image` at `scale`. Only small faces need `high_quality`."""
        proposals = []
        scaled_width, scaled_height = (side * scale for side in image.size)
        for (left, width), (top, height) in product(*map(_split_into_tiles, (scaled_width, scaled_height))):
            window = Window(((left + width / 2) / scale, (top + height / 2) / scale), (width, height), scale)
            pixels = sample_region(image, *window, high_quality=high_quality)
            if _is_uniform(pixels[: int(scaled_height - top), : int(scaled_width - left)]):
                continue
            for row in self.propose_in_tile(pixels).tolist():
                # A face that a tile truncates is complete in the adjacent tile, or in a coarser pass.
                x, y = left + (row[0] + row[2]) / 2, top + (row[1] + row[3]) / 2
                if _is_in_tile_interior(left, width, x, scaled_width) and _is_in_tile_interior(
                    top, height, y, scaled_height
                ):
                    proposals.append(self._decode_row(row, window))
        return proposals

    def propose_in_tile(self, pixels: np.ndarray) -> np.ndarray:
        """Return the rows of `run_network` that are proposals in the (H, W, 3) `pixels`."""
        return suppress_rows(self.run_network(pixels[None], self.proposal_threshold)[1])

    def redetect_faces(self, image: LazyImage, faces: Sequence[Detection]) -> list[Detection]:
        return self.drop_small_faces(self.detect_in_regions(image, faces, self.redetection_threshold))

    def detect_full_frame_face(self, image: LazyImage) -> list[Detection]:
        window = Window((image.size[0] / 2, image.size[1] / 2), (160, 160), 96 / max(image.size))
        return self.detect_in_window(image, window, _FULL_FRAME_THRESHOLD)

    def detect_in_window(self, image: LazyImage, window: Window, threshold: float) -> list[Detection]:
        """Return every face in `window` that scores at least `threshold`."""
        _, rows = self.run_network(sample_region(image, *window)[None], threshold)
        return suppress_overlaps(self._decode_row(row, window) for row in rows.tolist())

    def detect_in_regions(
        self, image: LazyImage, regions: Sequence[Detection], threshold: float
    ) -> list[Detection]:
        """Return the distinct faces that `match_regions` detects."""
        return suppress_overlaps(face for _, face in self.match_regions(image, regions, threshold))

    def match_regions(
        self, image: LazyImage, regions: Sequence[Detection], threshold: float, max_offset: float = 0.75
    ) -> Iterator[tuple[Detection, Detection]]:
        """Yield each of `regions` that has a face within `max_offset` box sides, with that face.

        Regions are sampled upright.
        """
        for batch in batched(regions, _REGION_BATCH_SIZE):
            windows = [_create_region_window(region) for region in batch]
            # Low quality does not affect the score of a face of `_REGION_FACE_SIZE`.
            pixels = np.array([sample_region(image, *window, high_quality=False) for window in windows])
            indices, rows = self.run_network(pixels, threshold)
            offsets = np.hypot(*(rows[:, :2] + rows[:, 2:4] - _REGION_SIZE).T) / 2
            ranks = rows[:, 14] - offsets / _REGION_SIZE  # the expected face outranks an adjacent one
            order = np.argsort(ranks)
            order = order[offsets[order] < max_offset * _REGION_FACE_SIZE]
            best_rows = dict(zip(indices[order].tolist(), rows[order], strict=True))  # the last one remains
            for index, row in best_rows.items():
                row = self.merge_cells(row, rows[indices == index])
                yield batch[index], self._decode_row(row.tolist(), windows[index])

    def merge_cells(self, best_row: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the row of a face, from its `best_row` and all `rows` of the same input."""
        return best_row

    def _decode_row(self, row: list[float], window: Window) -> Detection:
        """Convert a row of `run_network` from the coordinates of `window` to those of the image."""
        axis = cmath.rect(1 / window.scale, window.roll)
        origin = complex(*window.center) - axis * complex(*window.size) / 2
        first, last, *points = (
            origin + axis * complex(x, y) for x, y in zip(row[:14:2], row[1::2], strict=True)
        )
        center, half_size = (first + last) / 2, complex(row[2] - row[0], row[3] - row[1]) / (2 * window.scale)
        if abs(math.sin(window.roll)) > 0.8:
            half_size = complex(half_size.imag, half_size.real)
        first, last = center - half_size, center + half_size
        landmarks = tuple(value for point in points for value in (point.real, point.imag))
        box = first.real, first.imag, last.real, last.imag
        return Detection(box, landmarks, row[14], estimate_roll(landmarks), self.crop_scale)


@lru_cache(maxsize=64)
def build_anchor_grid(height: int, width: int) -> np.ndarray:
    """Return the (N, 3) column, row and stride of the cells: by stride, then in row-major order."""
    levels = []
    for stride in STRIDES:
        rows, columns = np.mgrid[: height // stride, : width // stride].reshape(2, -1)
        levels.append(np.stack([columns, rows, np.full_like(rows, stride)], axis=1))
    return np.concatenate(levels).astype(np.float32)


def decode_cells(cells: np.ndarray, anchors: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return rows for `run_network` from (N, 14) box center, log box size and landmarks, all in strides."""
    half_sizes = np.exp(cells[:, 2:4]) / 2
    points = np.concatenate([cells[:, :2] - half_sizes, cells[:, :2] + half_sizes, cells[:, 4:]], axis=1)
    points = (points.reshape(-1, 7, 2) + anchors[:, None, :2]) * anchors[:, None, 2:]
    return np.concatenate([points.reshape(-1, 14), scores[:, None]], axis=1)


def suppress_rows(rows: np.ndarray) -> np.ndarray:
    """Apply non-maximum suppression to rows of `run_network`, and sort them by descending score."""
    return rows[select_local_maxima(rows[:, :4], rows[:, 14], _NMS_IOU)]


def _create_region_window(region: Detection) -> Window:
    roll = region.roll if abs(region.roll) >= MIN_CORRECTED_ROLL else 0
    scale = _REGION_FACE_SIZE / max(region.side_length, 8)
    return Window(region.center, (_REGION_SIZE, _REGION_SIZE), scale, roll)


def _is_uniform(pixels: np.ndarray) -> bool:
    samples = pixels[::2, ::2, 1]
    return not samples.size or bool(np.ptp(samples) < _MIN_TILE_CONTRAST)


def _split_into_tiles(length: float) -> list[tuple[int, int]]:
    """Return the start and length of overlapping spans that cover `length`, in multiples of 32."""
    end = max(1, math.ceil((length - 0.5) / 32)) * 32
    starts = range(0, max(1, end - 2 * _TILE_MARGIN), _TILE_STEP)
    return [(start, min(_TILE_STEP + 2 * _TILE_MARGIN, end - start)) for start in starts]


def _is_in_tile_interior(start: int, span: int, position: float, length: float) -> bool:
    first = start + _TILE_MARGIN - 8 if start else 0
    last = start + span - _TILE_MARGIN + 8 if start + span < length - 0.5 else length
    return first <= position <= last
