"""The `face_detector` architecture under ONNX Runtime: the bundled weights, or those of a training run."""

import cmath
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hf_fer.errors import HfFerError
from hf_fer.filesystem import compute_sha256
from hf_fer.inference.detection.base import Detection, suppress_overlaps
from hf_fer.inference.detection.boxes import compute_iou
from hf_fer.inference.detection.network import (
    NetworkDetector,
    Window,
    build_anchor_grid,
    decode_cells,
    suppress_rows,
)
from hf_fer.inference.exported_graph import open_exported_graph
from hf_fer.inference.media.image import LazyImage
from hf_fer.zoo.metadata import CONFIG_FILE, ONNX_FILE, read_optional_json
from hf_fer.zoo.registry import find_bundled_model

# A proposal needs no refinement from this score and side in input pixels, and up to this roll angle.
_ACCEPT_THRESHOLD, _MIN_ACCEPTED_SIDE, _MAX_ACCEPTED_ROLL = 0.8, 32, math.radians(12)
_SMALL_ACCEPT_THRESHOLD, _MIN_SMALL_ACCEPTED_SIDE = 0.9, 24  # a higher score compensates for a smaller side
_MAX_TRAINED_SIDE = 192  # in input pixels; the network fragments much larger faces
_PYRAMID_STEP = 4
_VOTING_IOU = 0.6
_BOX_SHIFT = 0.02  # in box sides; benchmarks/framing.py measures the offset from FER2013's framing
# Small faces score low, so the proposal threshold is interpolated between these sides in input pixels.
_PROPOSAL_SIDES, _PROPOSAL_THRESHOLDS = (18, 32), (0.12, 0.33)
_MAX_REFINEMENT_OFFSET = 0.45  # in box sides; in a crowd, a more distant detection is the adjacent face
_MIN_ROTATED_SCORE, _MAX_ROTATED_SCORE = 0.5, 0.7  # of a proposal that is retried at `_SEARCHED_ROLLS`
_SEARCHED_ROLLS = tuple(map(math.radians, (-75, 75, 180)))
_ROLL_CORRECTION_THRESHOLD = 0.7  # the score from which a second refinement replaces the first
_INVERTED_PASS_SIZE = 192  # the long side, in input pixels


class BundledDetector(NetworkDetector):
    crop_scale = 0.9
    first_pass_long_side = 416
    min_reliable_face_size = 20
    min_detectable_side = 13
    min_reliable_score = 0.8
    proposal_threshold = min(_PROPOSAL_THRESHOLDS)
    detection_threshold = 0.53
    redetection_threshold = 0.5

    def __init__(self, directory: Path, min_face_size: int | None = None) -> None:
        super().__init__(min_face_size)
        if read_optional_json(directory / CONFIG_FILE).get("model_type") != "face_detector":
            raise HfFerError(f"The detector {directory} has no {CONFIG_FILE} with model_type face_detector.")
        self._session = open_exported_graph(str(directory), directory, "cpu")
        if find_bundled_model(directory):
            self.name = "bundled"
        else:
            self.name = f"custom-{compute_sha256(directory / ONNX_FILE)[:8]}"

    def run_network(self, pixels: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        cells = self._session.run(None, {"pixels": pixels})[0]
        indices, cell_indices = np.nonzero(cells[..., 0] >= math.log(threshold / (1 - threshold)))
        cells = cells[indices, cell_indices]
        anchors = build_anchor_grid(*pixels.shape[1:3])[cell_indices]
        anchors[:, :2] += 0.5  # the offsets are relative to the cell's center
        return indices, decode_cells(cells[:, 1:], anchors, 1 / (1 + np.exp(-cells[:, 0])))

    def _decode_row(self, row: list[float], window: Window) -> Detection:
        """Shift the box toward the forehead, so that a crop around it has FER2013's framing."""
        face = super()._decode_row(row, window)
        shift = -1j * cmath.rect(_BOX_SHIFT * face.side_length, face.roll)
        x1, y1, x2, y2 = face.box
        return face._replace(box=(x1 + shift.real, y1 + shift.imag, x2 + shift.real, y2 + shift.imag))

    def propose_faces(self, image: LazyImage, scale: float) -> list[Detection]:
        """Add proposals from coarser levels for faces that are too large for the network at `scale`."""
        proposals = self.propose_in_tiles(image, scale)
        while min(image.size) * scale > _MAX_TRAINED_SIDE:
            coarse = self.propose_in_tiles(image, scale / _PYRAMID_STEP, high_quality=False)
            proposals += [face for face in coarse if face.side_length * scale > _MAX_TRAINED_SIDE]
            scale /= _PYRAMID_STEP
        return proposals

    def propose_in_tile(self, pixels: np.ndarray) -> np.ndarray:
        _, rows = self.run_network(pixels[None], self.proposal_threshold)
        side_lengths = (rows[:, 2:4] - rows[:, :2]).max(1)
        rows = rows[rows[:, 14] >= np.interp(side_lengths, _PROPOSAL_SIDES, _PROPOSAL_THRESHOLDS)]
        proposals = suppress_rows(rows)
        for row in proposals[: np.count_nonzero(proposals[:, 14] >= _ACCEPT_THRESHOLD)]:  # may be final
            row[:] = self.merge_cells(row, rows)
        return proposals

    def merge_cells(self, best_row: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Average the overlapping cells by score (box voting), since a single cell's box jitters."""
        weights = (compute_iou(best_row[:4], rows[:, :4]) > _VOTING_IOU) * rows[:, 14] ** 2
        return np.append(weights @ rows[:, :14] / weights.sum(), best_row[14])

    def refine_proposals(
        self, image: LazyImage, proposals: Sequence[Detection], scale: float
    ) -> list[Detection]:
        accepted: list[Detection] = []
        regions: list[Detection] = []
        for face in proposals:
            min_side = (
                _MIN_SMALL_ACCEPTED_SIDE if face.score >= _SMALL_ACCEPT_THRESHOLD else _MIN_ACCEPTED_SIDE
            )
            is_accepted = (
                face.score >= _ACCEPT_THRESHOLD
                and min_side <= face.side_length * scale <= _MAX_TRAINED_SIDE
                and abs(face.roll) <= _MAX_ACCEPTED_ROLL
            )
            (accepted if is_accepted else regions).append(face)
        # Below `_ACCEPT_THRESHOLD`, the mean of both scores separates faces from background best.
        matches = self.match_regions(image, regions, self.proposal_threshold, _MAX_REFINEMENT_OFFSET)
        refined = [
            face
            if face.score >= _ACCEPT_THRESHOLD
            else face._replace(score=(face.score + proposal.score) / 2)
            for proposal, face in matches
        ]
        refined = [face for face in refined if face.score >= self.detection_threshold]
        # A face with a large roll angle gets a medium score and upright landmarks.
        rotated = [
            face._replace(roll=roll)
            for face in regions
            if _MIN_ROTATED_SCORE <= face.score < _MAX_ROTATED_SCORE
            and face.side_length * scale >= _MIN_ACCEPTED_SIDE
            for roll in _SEARCHED_ROLLS
        ]
        refined += self.detect_in_regions(image, rotated, _ACCEPT_THRESHOLD)
        faces = suppress_overlaps(refined, accepted)
        # The landmarks underestimate the roll angle, so a second refinement reduces its error.
        rolled = [face for face in faces if abs(face.roll) > _MAX_ACCEPTED_ROLL]
        corrected = dict(self.match_regions(image, rolled, _ROLL_CORRECTION_THRESHOLD))
        return accepted + [corrected.get(face, face)._replace(score=face.score) for face in faces]

    def detect_full_frame_face(self, image: LazyImage) -> list[Detection]:
        """Also search `image` rotated by 180 degrees: an upside-down face may yield no proposal."""
        scale = _INVERTED_PASS_SIZE / max(image.size)
        width, height = (32 * math.ceil(side * scale / 32) for side in image.size)
        window = Window((image.size[0] / 2, image.size[1] / 2), (width, height), scale, math.pi)
        return super().detect_full_frame_face(image) or self.detect_in_window(
            image, window, _ACCEPT_THRESHOLD
        )
