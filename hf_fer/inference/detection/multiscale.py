"""The coarse-to-fine search: at which scales a detector runs on an image."""

import math
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from PIL import Image

from hf_fer.inference.detection.base import Detection, Detector, suppress_overlaps
from hf_fer.inference.media.image import LazyImage
from hf_fer.preprocess import Point, warp_region

_MIN_RELATIVE_FACE_SIZE = 1 / 40  # of the image's long side
_FALLBACK_FACE_SIZE = 20  # in pixels; searched for in an image where no larger face is detected
_SMALL_IMAGE_LONG_SIDE = 640  # only a smaller image is upsampled for a crowd
_MAX_PASS_LONG_SIDE = 4096  # bounds time and memory, unless `min_face_size` needs more
_MAX_ZOOM = 2.5
_MIN_CROWD_SCORE = 0.7  # a weaker detection does not trigger a finer pass


class MultiScaleDetector(Detector):
    """Proposes faces in a downscaled image and refines each proposal. Finer passes follow when needed."""

    name: str
    first_pass_long_side: int
    """The image's long side in the first pass, which searches for faces from 1/40 of it."""
    min_reliable_face_size: int
    """The side in pixels, at the scale of a pass, below which a detected face triggers a finer pass."""
    min_detectable_side: float
    """The side in pixels, at the scale of a pass, from which a face yields a proposal."""

    def __init__(self, min_face_size: int | None = None) -> None:
        self.min_face_size = min_face_size

    def detect_faces(self, image: Image.Image | LazyImage) -> list[Detection]:
        image = image if isinstance(image, LazyImage) else LazyImage(image)
        width, height = image.size
        extent = min(max(width, height), math.sqrt(width * height * 16 / 9))  # a panorama counts by its area
        max_scale = min(max(1.0, _SMALL_IMAGE_LONG_SIDE / extent), _MAX_ZOOM, _MAX_PASS_LONG_SIDE / extent)
        scale = min(self.first_pass_long_side / extent, 1.0)
        fallback_scale = min(self._compute_scale(_FALLBACK_FACE_SIZE), _MAX_PASS_LONG_SIDE / extent)
        if self.min_face_size:
            fallback_scale = self._compute_scale(self.min_face_size)
            scale = max(scale, fallback_scale)
            max_scale = min(max_scale, self.min_reliable_face_size / self.min_face_size)
        min_searched_size = self.min_face_size or max(
            extent * _MIN_RELATIVE_FACE_SIZE, self.min_detectable_side
        )
        # A low-score detection below the searched size is usually texture.
        faces = [
            face
            for face in self._run_pass(image, scale, [])
            if face.side_length >= min_searched_size or face.score >= self.min_reliable_score
        ] or self.detect_full_frame_face(image)
        if not faces and fallback_scale > scale:
            scale = fallback_scale
            faces = self._run_pass(image, scale, [])
        # Small faces indicate a crowd, with smaller faces in the background.
        while side_lengths := [face.side_length for face in faces if face.score >= _MIN_CROWD_SCORE]:
            target_scale = self.min_reliable_face_size / min(side_lengths)
            if min(target_scale, max_scale) < 1.2 * scale:
                break
            scale = min(max(target_scale, 1.5 * scale), max_scale)
            faces += self._run_pass(image, scale, faces)
        return sorted(self.drop_small_faces(faces), key=lambda face: -face.side_length)

    def _run_pass(self, image: LazyImage, scale: float, accepted: Sequence[Detection]) -> list[Detection]:
        proposals = suppress_overlaps(self.propose_faces(image, scale), accepted)
        return suppress_overlaps(self.refine_proposals(image, proposals, scale), accepted)

    def _compute_scale(self, face_size: float) -> float:
        """Return the smallest scale at which a face of `face_size` pixels is detectable."""
        return min(self.min_detectable_side / face_size, _MAX_ZOOM)

    def drop_small_faces(self, faces: Sequence[Detection]) -> list[Detection]:
        return [face for face in faces if face.side_length >= (self.min_face_size or 0)]

    @abstractmethod
    def propose_faces(self, image: LazyImage, scale: float) -> list[Detection]:
        """Return the proposals of one pass over `image` at `scale`."""

    @abstractmethod
    def refine_proposals(
        self, image: LazyImage, proposals: Sequence[Detection], scale: float
    ) -> list[Detection]:
        """Return the faces among the `proposals` of a pass at `scale`."""

    @abstractmethod
    def detect_full_frame_face(self, image: LazyImage) -> list[Detection]:
        """Return a face that fills `image` or extends past its edges."""


def sample_region(
    image: LazyImage,
    center: Point,
    size: tuple[int, int],
    scale: float,
    roll: float = 0.0,
    high_quality: bool = True,
) -> np.ndarray:
    """Return (H, W, 3) RGB pixels around `center` at `scale`, rotated to remove `roll` and black outside.

    Without `high_quality`, the pixels may be aliased, or magnified from a JPEG decoded at half of `scale`.
    """
    decoded, decoded_scale = image.decode_at_scale(scale if high_quality else scale / 2)
    center = center[0] * decoded_scale, center[1] * decoded_scale
    return warp_region(decoded, center, size, decoded_scale / scale, roll, antialias=high_quality)
