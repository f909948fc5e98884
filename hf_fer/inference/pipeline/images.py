"""The pipeline for still images: decode, detect, crop and classify."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import batched, chain
from threading import Semaphore
from typing import NamedTuple

from hf_fer.concurrency import map_in_threads
from hf_fer.errors import HfFerError
from hf_fer.inference.detection.base import Detection, Detector, FullImageDetector
from hf_fer.inference.media.image import ImageSource, get_source_name, open_image
from hf_fer.inference.pipeline.batching import group_by_crop_count
from hf_fer.inference.pipeline.face_predictor import FaceCrop, FacePredictor
from hf_fer.inference.pipeline.selection import ALL_FACES, FaceSelection
from hf_fer.inference.results import FrameResult

# Decoding an image this small is mostly Python code, so more threads only contend for the GIL.
_THUMBNAIL_PIXELS = 64 * 64


class ImageCrops(NamedTuple):
    source: str | None
    size: tuple[int, int]
    detections: list[Detection]
    crops: list[FaceCrop]
    error: str | None = None


def predict_images(
    sources: Iterable[ImageSource],
    detector: Detector,
    predictor: FacePredictor,
    threads: int,
    selection: FaceSelection = ALL_FACES,
    batch_photos: bool = False,
) -> Iterator[FrameResult]:
    """Return one result for each of `sources`, lazily and in order."""
    is_cropped = isinstance(detector, FullImageDetector)
    semaphore = Semaphore(threads)  # two thread pools together use at most `threads` cores

    def crop_image(source: ImageSource) -> ImageCrops:
        try:
            with semaphore:
                image = open_image(source)
                detections = detector.detect_faces(image)
                crops = predictor.crop_faces(detector, image, detections)
        except HfFerError as error:
            return ImageCrops(get_source_name(source), (0, 0), [], [], str(error))
        return ImageCrops(get_source_name(source), image.size, detections, crops)

    def classify_images(images: Iterable[ImageCrops]) -> list[FrameResult]:
        images, results = list(images), []
        with semaphore:
            outputs = iter(predictor.predict_outputs([crop for image in images for crop in image.crops]))
        for image in images:
            faces = [predictor.build_face(next(outputs), detector, d, image.size) for d in image.detections]
            faces = selection.select_faces(faces)
            results.append(FrameResult(image.source, faces, detector=detector.name, error=image.error))
        return results

    def generate_tasks() -> Iterator[Callable[[], list[FrameResult]]]:
        """While the images are thumbnails, the caller's thread decodes them and the pool only classifies."""
        has_thumbnails = is_cropped
        for batch in batched(sources, predictor.batch_size if is_cropped else 1):
            images: Iterable[ImageCrops] = map(crop_image, batch)
            if has_thumbnails:
                images = list(images)
                areas = [math.prod(image.size) for image in images if not image.error]
                has_thumbnails = sum(areas) <= _THUMBNAIL_PIXELS * len(areas)
            yield partial(classify_images, images)

    if (batch_photos or predictor.batches_across_photos) and not is_cropped:
        images = map_in_threads(crop_image, sources, threads)
        groups = group_by_crop_count(images, lambda image: len(image.crops), predictor.batch_size)
        return chain.from_iterable(map_in_threads(classify_images, groups, threads))
    return chain.from_iterable(map_in_threads(operator.call, generate_tasks(), threads))
