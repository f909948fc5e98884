"""YuNet (Wu, Peng and Yu, 2023) under ONNX Runtime."""

import math
from collections.abc import Sequence
from itertools import batched

import numpy as np

from hf_fer.inference.detection.base import Detection, suppress_overlaps
from hf_fer.inference.detection.multiscale import sample_region
from hf_fer.inference.detection.network import (
    MIN_CORRECTED_ROLL,
    STRIDES,
    NetworkDetector,
    Window,
    build_anchor_grid,
    decode_cells,
    suppress_rows,
)
from hf_fer.inference.media.image import LazyImage
from hf_fer.onnx_runtime import open_session

_WEAK_THRESHOLD, _MAX_WEAK_SIDE, _WEAK_PROPOSAL_COUNT = 0.002, 24, 4  # see `propose_in_tile`
_RESCORING_SIZE, _RESCORING_ZOOM = (32, 32), 2  # see `propose_faces`
_MIN_RESCORED_LONG_SIDE = 500  # in a smaller image, such faces are too small to classify
_ROTATION_SEARCH_THRESHOLD = 0.4  # a proposal is refined at several roll angles from this score
_ROTATED_THRESHOLD = 0.85  # for a detection at one of those angles
_SIGNED_ROLL_THRESHOLD = 0.88  # the sign of the estimated roll angle is reliable from this score
_ACCEPT_THRESHOLD = 0.92  # a proposal needs no refinement from this score
_MIN_ACCEPTED_SIDE, _MAX_ACCEPTED_SIDE = 24, 256  # in input pixels; the box of a larger face is too tight
_MAX_INVERTED_SCORE = 0.92  # an upside-down face scores less
_INVERSION_MARGIN = 0.01  # an upright face that is rotated by 180 degrees loses more score than this
_TRUNCATED_ZOOMS = (0.55, 0.7)  # factors on the side of a proposal at the image's edge, for its retry
_LARGE_ROLL = math.radians(25)


class YuNet(NetworkDetector):
    name = "yunet"
    crop_scale = 0.9
    first_pass_long_side = 416
    min_reliable_face_size = 20
    min_detectable_side = 16
    min_reliable_score = 0.85
    proposal_threshold = 0.12
    detection_threshold = 0.7
    redetection_threshold = 0.6

    def __init__(self, model: bytes, min_face_size: int | None = None) -> None:
        super().__init__(min_face_size)
        self._session = open_session(model, "cpu")  # its inputs are too small to gain from a GPU

    def run_network(self, pixels: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        batch_size, height, width, _ = pixels.shape
        stacked = pixels.reshape(1, -1, width, 3)  # the graph has no batch axis
        planes = stacked[..., ::-1].transpose(0, 3, 1, 2).astype(np.float32, order="C")  # BGR
        outputs = self._session.run(None, {"input": planes})
        class_scores, objectness, boxes, landmarks = (
            np.concatenate(levels, axis=1)[0] for levels in batched(outputs, len(STRIDES))
        )
        squared_scores = (class_scores * objectness)[:, 0]
        kept = np.flatnonzero(squared_scores >= threshold**2)
        anchors = build_anchor_grid(batch_size * height, width)[kept]
        rows = decode_cells(np.hstack([boxes[kept], landmarks[kept]]), anchors, np.sqrt(squared_scores[kept]))
        indices = ((rows[:, 1] + rows[:, 3]) // (2 * height)).clip(0, batch_size - 1).astype(int)
        rows[:, 1:14:2] -= indices[:, None] * height
        return indices, rows

    def propose_faces(self, image: LazyImage, scale: float) -> list[Detection]:
        """Keep a weak proposal only if it scores higher in a small, magnified window.

        That costs a ninth of a refinement, and needs no finer decoding of a large JPEG in the first pass.
        """
        proposals = self.propose_in_tiles(image, scale)
        weak = [face for face in proposals if face.score < self.proposal_threshold]
        proposals = [face for face in proposals if face.score >= self.proposal_threshold]
        if weak and (self.min_face_size or max(image.size) >= _MIN_RESCORED_LONG_SIDE):
            windows = [Window(face.center, _RESCORING_SIZE, _RESCORING_ZOOM * scale) for face in weak]
            pixels = np.array([sample_region(image, *window) for window in windows])
            indices, rows = self.run_network(pixels, self.proposal_threshold)
            for index, row in zip(indices.tolist(), rows.tolist(), strict=True):
                proposals.append(self._decode_row(row, windows[index]))
        return proposals

    def propose_in_tile(self, pixels: np.ndarray) -> np.ndarray:
        """Add the best small rows below `proposal_threshold`.

        A small face that scores 0.5 in a crowd can score 0.01 in isolation. It still outranks most of the
        background, so these rows are selected by rank.
        """
        _, rows = self.run_network(pixels[None], _WEAK_THRESHOLD)
        is_strong = rows[:, 14] >= self.proposal_threshold
        weak = rows[~is_strong & ((rows[:, 2:4] - rows[:, :2]).max(1) < _MAX_WEAK_SIDE)]
        weak = suppress_rows(weak[np.argsort(-weak[:, 14])[: 8 * _WEAK_PROPOSAL_COUNT]])
        return np.concatenate([suppress_rows(rows[is_strong]), weak[:_WEAK_PROPOSAL_COUNT]])

    def refine_proposals(
        self, image: LazyImage, proposals: Sequence[Detection], scale: float
    ) -> list[Detection]:
        large = [face for face in proposals if 32 <= face.side_length * scale <= 400]
        accepted = [
            face
            for face in proposals
            if face.score >= _ACCEPT_THRESHOLD
            and _MIN_ACCEPTED_SIDE <= face.side_length * scale <= _MAX_ACCEPTED_SIDE
            and abs(face.roll) < MIN_CORRECTED_ROLL
        ]
        regions = [
            face._replace(roll=0) if face.score < self.detection_threshold else face
            for face in proposals
            if face not in accepted
        ]
        # The landmarks underestimate a large roll angle, but the score falls with it. So a low-score proposal
        # is refined at several angles, and the highest score is kept.
        rotated = [
            face._replace(roll=roll)
            for face in large
            if face not in accepted
            for roll in _get_candidate_rolls(face)
        ]
        refined = suppress_overlaps(
            self.detect_in_regions(image, regions, self.detection_threshold)
            + self.detect_in_regions(image, rotated, _ROTATED_THRESHOLD)
        )
        unrefined = suppress_overlaps(
            (face for face in regions if face.score >= self.detection_threshold), refined
        )
        faces = accepted + refined + unrefined
        faces += suppress_overlaps(self._detect_truncated(image, suppress_overlaps(large, faces)), faces)
        return [self._correct_inversion(image, face, scale) for face in faces]

    def _detect_truncated(self, image: LazyImage, proposals: Sequence[Detection]) -> list[Detection]:
        """Retry the rejected `proposals` that touch the image's edge, whose size YuNet overestimates."""
        width, height = image.size
        regions = []
        for proposal in proposals:
            x1, y1, x2, y2 = proposal.box
            if min(x1, y1, width - x2, height - y2) < 0.02 * proposal.side_length:
                x, y = proposal.center
                halves = (zoom * proposal.side_length / 2 for zoom in _TRUNCATED_ZOOMS)
                regions += [Detection((x - half, y - half, x + half, y + half), None, 0) for half in halves]
        return self.detect_in_regions(image, regions, self.redetection_threshold)

    def _correct_inversion(self, image: LazyImage, face: Detection, scale: float) -> Detection:
        """Return `face` rotated by 180 degrees if it is upside down: YuNet gives it upright landmarks."""
        is_flagged_and_small = face.score < self.min_reliable_score and face.side_length * scale < 32
        if face.score >= _MAX_INVERTED_SCORE or is_flagged_and_small:
            return face
        threshold = max(_ROTATED_THRESHOLD, face.score - _INVERSION_MARGIN)
        # An upside-down face can also be detected with a large roll angle, which is then meaningless.
        rolls = [face.roll + math.pi, math.pi] if abs(face.roll) > _LARGE_ROLL else [face.roll + math.pi]
        inverted = self.detect_in_regions(image, [face._replace(roll=roll) for roll in rolls], threshold)
        return inverted[0] if inverted else face


def _get_candidate_rolls(proposal: Detection) -> list[float]:
    if proposal.score >= _SIGNED_ROLL_THRESHOLD:
        return [math.copysign(math.radians(35), proposal.roll)]
    if proposal.score >= _ROTATION_SEARCH_THRESHOLD:
        return [math.radians(degrees) for degrees in (-80, -35, 35, 80)]
    return []
