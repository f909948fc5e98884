"""The public inference API. It only connects the other modules."""

import logging
import os
import threading
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from itertools import chain, groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hf_fer import __version__
from hf_fer.concurrency import get_default_thread_count
from hf_fer.errors import HfFerError
from hf_fer.inference.detection.base import Detector, FullImageDetector
from hf_fer.inference.detection.loading import load_detector, resolve_detector_choice
from hf_fer.inference.media.image import ImageSource, get_source_name, snapshot_source
from hf_fer.inference.media.sampling import FrameSampler
from hf_fer.inference.media.sources import MediaFiles, is_video
from hf_fer.inference.pipeline.attribute_model import BUNDLED_ATTRIBUTE_MODEL, AttributeModel
from hf_fer.inference.pipeline.face_model import MODEL_FILES, Classifier, check_classifier, open_classifier
from hf_fer.inference.pipeline.face_predictor import FacePredictor
from hf_fer.inference.pipeline.given_boxes import predict_boxes
from hf_fer.inference.pipeline.images import predict_images
from hf_fer.inference.pipeline.selection import ALL_FACES, FaceSelection
from hf_fer.inference.provenance import describe_model
from hf_fer.inference.results import Face, FrameResult
from hf_fer.zoo.resolve import BUNDLED, find_local_directory, resolve_model_directory

if TYPE_CHECKING:
    from hf_fer.inference.media.frame_cache import FrameCache
    from hf_fer.inference.pipeline.video import VideoPipeline

logger = logging.getLogger(__name__)

Source = ImageSource | int
"""An image, the path of a video or of a directory, or a camera index."""

SourceResults = tuple[str | None, Iterable[FrameResult]]
"""The name of an image or video, and its results."""


class Recognizer:
    """Finds faces and labels their expressions. It may be shared between threads, and pickled."""

    def __init__(
        self,
        model: str | Classifier,
        detector: str,
        threads: int | None,
        device: str,
        min_face_size: int | None = None,
        attribute_model: str | None = None,
        batch_size: int | None = None,
    ) -> None:
        if threads is not None and threads < 1:
            raise HfFerError(f"threads is {threads}, but must be at least 1.")
        if min_face_size is not None and not min_face_size >= 1:
            raise HfFerError(f"min_face_size is {min_face_size}, but must be at least 1 pixel.")
        if batch_size is not None and not (isinstance(batch_size, int) and batch_size >= 1):
            raise HfFerError(f"batch_size is {batch_size!r}, but must be an integer of at least 1.")
        self.fingerprint = ""
        """Changes when the files of a model do."""
        self._model_sources: dict[str, tuple[str, Path, str]] = {}
        if isinstance(model, Classifier):
            self._classifier = model
        else:
            directory = resolve_model_directory(model, MODEL_FILES)
            self._classifier = open_classifier(model, directory, device)
            self.fingerprint = _compute_fingerprint(directory)
            self._model_sources["model"] = model, directory, self._classifier.runtime
        check_classifier(self._classifier, model if isinstance(model, str) else "The model")
        self.labels = self._classifier.labels
        self.spec = self._classifier.spec
        self.runtime = self._classifier.runtime
        self.device = device
        self.min_face_size = min_face_size
        self.uncertain_below = self._classifier.uncertain_below
        self.label_groups: dict[str, list[str]] = self._classifier.config.get("label_groups") or {}
        self.threads = threads or get_default_thread_count()

        regressor = None
        if attribute_model:
            attribute_directory = find_local_directory(attribute_model) or resolve_model_directory(
                attribute_model, MODEL_FILES
            )
            regressor = AttributeModel(attribute_model, attribute_directory, device)
            self.fingerprint += " " + _compute_fingerprint(attribute_directory)
            self._model_sources["attribute_model"] = attribute_model, attribute_directory, "onnx"
        self._predictor = FacePredictor(self._classifier, regressor, batch_size)
        self.batch_size = self._predictor.batch_size
        self.attributes = self._predictor.attributes
        """The keys of `Face.attributes`."""

        self._arguments = (model, detector, threads, device, min_face_size, attribute_model, batch_size)
        self._detector_choice = detector
        self._detector: Detector | None = None
        self._loading = threading.Lock()

    @classmethod
    def from_pretrained(
        cls,
        model: str | Path | Classifier | None = None,
        *,
        detector: str | Path | None = None,
        threads: int | None = None,
        device: str = "cpu",
        min_face_size: int | None = None,
        attributes: bool | str | Path = False,
        batch_size: int | None = None,
    ) -> Recognizer:
        """Load a model.

        Args:
            model: A directory or a Hub id, of a full model or an adapter. By default, the bundled model.
            detector: `yunet`, `bundled` or a detector's path. By default HF_FER_DETECTOR, or else YuNet,
                with `bundled` as its fallback. It is loaded when first needed.
            threads: How many cores to use. By default all, up to eight.
            device: Where to classify: `cpu`, `gpu` or `gpu:N`.
            min_face_size: The smallest face to search for, in pixels. By default it scales with the image.
            attributes: Also estimate head pose and facial actions: with the bundled attribute model if True,
                or with that of a directory or Hub id.
            batch_size: The maximum number of face crops per model call, collected across images and frames.
        """
        attribute_model = BUNDLED_ATTRIBUTE_MODEL if attributes is True else str(attributes or "")
        return cls(
            model if isinstance(model, Classifier) else str(model or BUNDLED),
            resolve_detector_choice(detector),
            threads,
            device,
            min_face_size,
            attribute_model,
            batch_size,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # `datasets` keys its cache on the pickle, which must change when the model does.
        return type(self), self._arguments, {"fingerprint": self.fingerprint}

    @property
    def detector(self) -> Detector:
        with self._loading:
            if self._detector is None:
                self._detector = load_detector(self._detector_choice, self.min_face_size)
            return self._detector

    @cached_property
    def _model_descriptions(self) -> dict[str, Any]:
        return {key: describe_model(*source) for key, source in self._model_sources.items()}

    def get_provenance(
        self, cropped: bool, sampling: FrameSampler, selection: FaceSelection
    ) -> dict[str, Any]:
        """Return, as JSON types, everything that determines the results of `predict_sources`."""
        settings = {"cropped": cropped, "min_face_size": self.min_face_size, **asdict(sampling)}
        settings |= {**asdict(selection), "uncertain_below": self.uncertain_below, "device": self.device}
        return {
            "hf_fer_version": __version__,
            **{key: self._model_descriptions.get(key) for key in ("model", "attribute_model")},
            "attributes": list(self.attributes),
            "detector": None if cropped else self.detector.name,
            "settings": {
                name: value.item() if isinstance(value, np.generic) else value
                for name, value in settings.items()
            },
        }

    def predict(self, image: ImageSource, boxes: Iterable[Sequence[float]] | None = None) -> list[Face]:
        """Return the faces in `image`, largest first. Raises `HfFerError` if it cannot be read.

        With `boxes`, each (x, y, width, height) in pixels, return one face for each box, in order.
        """
        if (path := get_source_name(image)) and (Path(path).is_dir() or _is_video_file(path)):
            raise HfFerError(f"{path} is not a single image. Use `stream` for videos and directories.")
        if boxes is not None:
            return predict_boxes(image, boxes, self.detector, self._predictor)
        return _get_faces(next(self._predict_images([image], self.detector)))

    def classify(self, crops: Iterable[ImageSource]) -> list[Face]:
        """Return one result for each face crop, in order."""
        if _is_single_source(crops):
            raise HfFerError("`classify` takes a list of faces. For a single face, pass [face].")
        if _may_reuse_items(crops):
            crops = map(snapshot_source, crops)
        return [_get_faces(result)[0] for result in self._predict_images(crops, FullImageDetector())]

    def stream(
        self,
        source: Source | Iterable[Source],
        *,
        cropped: bool = False,
        fps: float | None = None,
        start: float = 0.0,
        end: float | None = None,
        smooth: float = 0.0,
        largest_face: bool = False,
        subjects: int | None = None,
    ) -> Iterator[FrameResult]:
        """Yield one result for each image and for each frame of a video, lazily and in order.

        An unreadable source gives a result with the status `unreadable`, and iteration continues. Only a
        single file or camera without any readable frame raises `HfFerError`.

        Args:
            source: An image, a video, a directory or a camera index, or an iterable of them.
            cropped: Treat each image or frame as a face crop.
            fps: The maximum number of frames to classify per second.
            start: Skip to this second of each video.
            end: Stop at this second.
            smooth: Average each track's outputs exponentially, with this time constant in seconds.
            largest_face: Keep only the largest face of each image or frame.
            subjects: Group each video's tracks into this many people. The results of a video are then yielded
                after its last frame is processed.
        """
        is_single_file = (
            _is_single_source(source) and not Path(get_source_name(source) or os.devnull).is_dir()
        )
        inputs: Iterable[Any] = [source] if _is_single_source(source) else source  # type: ignore[assignment]
        sources: Iterable[Source] = chain.from_iterable(
            MediaFiles([item]) if get_source_name(item) else [item] for item in inputs
        )
        if _may_reuse_items(inputs):
            sources = (item if _is_video_source(item) else snapshot_source(item) for item in sources)
        sampling, selection = FrameSampler(fps, start, end, smooth), FaceSelection(largest_face, subjects)
        provenance = self.get_provenance(cropped, sampling, selection)
        for _, results in self.predict_sources(sources, cropped, sampling, selection):
            for result in results:
                if result.error and is_single_file and result.frame is None:
                    raise HfFerError(result.error)
                if result.error:
                    logger.warning("%s", result.error)
                yield replace(result, provenance=provenance)

    def predict_sources(
        self,
        sources: Iterable[Source],
        cropped: bool,
        sampling: FrameSampler,
        selection: FaceSelection = ALL_FACES,
        frame_cache: FrameCache | None = None,
        batch_photos: bool = False,
    ) -> Generator[SourceResults]:
        """Yield the results of `stream`, grouped by source name. `frame_cache` records each video file.

        With `batch_photos`, a photo's result waits for later photos to fill a batch, even on a CPU.
        """
        detector = FullImageDetector() if cropped else self.detector
        for is_video_group, group in groupby(sources, _is_video_source):
            if is_video_group:
                for source in group:
                    name = f"camera{source}" if isinstance(source, int) else str(source)
                    yield name, self._predict_video(source, name, detector, sampling, selection, frame_cache)
            else:
                results = self._predict_images(group, detector, selection, batch_photos)  # type: ignore[arg-type]
                yield from ((result.source, [result]) for result in results)

    def live(self, *, smooth: float = 0.0, largest_face: bool = False) -> "VideoPipeline":  # noqa: UP037 (`inspect.signature` evaluates it)
        """For frames that you supply one at a time: `live().push(image)` labels and tracks their faces."""
        from hf_fer.inference.pipeline.video import VideoPipeline

        smooth, selection = FrameSampler(smooth=smooth).smooth, FaceSelection(largest_face)
        return VideoPipeline(None, self.detector, self._predictor, smooth, selection)

    def _predict_images(
        self,
        sources: Iterable[ImageSource],
        detector: Detector,
        selection: FaceSelection = ALL_FACES,
        batch_photos: bool = False,
    ) -> Iterator[FrameResult]:
        return predict_images(sources, detector, self._predictor, self.threads, selection, batch_photos)

    def _predict_video(
        self,
        source: Source,
        name: str,
        detector: Detector,
        sampling: FrameSampler,
        selection: FaceSelection,
        frame_cache: FrameCache | None,
    ) -> Iterator[FrameResult]:
        from hf_fer.inference.pipeline.video import VideoPipeline  # FFmpeg is not loaded for photos

        if selection.subjects and isinstance(source, int):
            raise HfFerError(f"subjects={selection.subjects} needs a complete video, but {name} is live.")
        pipeline = VideoPipeline(name, detector, self._predictor, sampling.smooth, selection)
        return pipeline.label_subjects(self._run_pipeline(pipeline, source, name, sampling, frame_cache))

    def _run_pipeline(
        self,
        pipeline: VideoPipeline,
        source: Source,
        name: str,
        sampling: FrameSampler,
        frame_cache: FrameCache | None,
    ) -> Iterator[FrameResult]:
        from hf_fer.inference.media.camera import read_camera
        from hf_fer.inference.media.video import CorruptVideoError, read_frames

        full_rate = replace(sampling, fps=None)  # faces are also tracked between the selected frames
        try:
            if isinstance(source, int):
                yield from pipeline.read_live(read_camera(source, full_rate), sampling)
            else:
                frames = read_frames(name, full_rate, self.threads)
                recorded = frame_cache.record_frames(frames) if frame_cache else frames
                yield from pipeline.process_frames(recorded, self.threads, sampling)
        except CorruptVideoError as error:
            yield FrameResult(name, frame=error.frame, time=error.time, error=str(error))
        except HfFerError as error:
            yield FrameResult(name, error=str(error))


def _get_faces(result: FrameResult) -> list[Face]:
    if result.error:
        raise HfFerError(result.error)
    return result.faces


def _is_single_source(source: object) -> bool:
    if isinstance(source, np.ndarray):
        return source.ndim == 2 or (source.ndim == 3 and source.shape[2] <= 4)
    is_file_object = hasattr(source, "read")
    is_value = isinstance(source, str | bytes | bytearray | memoryview | Mapping)
    return is_file_object or is_value or not isinstance(source, Iterable)


def _may_reuse_items(sources: object) -> bool:
    """Sources are read ahead, and an iterator may overwrite one item to produce the next."""
    return not isinstance(sources, list | tuple | np.ndarray)


def _is_video_source(source: object) -> bool:
    return isinstance(source, int) or (isinstance(source, str) and is_video(source))


def _is_video_file(path: str) -> bool:
    return not path.lower().endswith(".gif") and Path(path).exists() and is_video(path)


def _compute_fingerprint(directory: Path) -> str:
    files = [(file.name, file.stat()) for file in sorted(directory.iterdir()) if file.is_file()]
    weights = [(name, status) for name, status in files if name.endswith((".json", ".onnx", ".safetensors"))]
    return " ".join(
        [str(directory.resolve()), *(f"{name}:{s.st_size}:{s.st_mtime_ns}" for name, s in weights)]
    )
