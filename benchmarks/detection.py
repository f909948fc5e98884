"""Accuracy and CPU time of the face detectors. Prints a Markdown table.

    python benchmarks/detection.py DATA

DATA holds detector/ (YuNet), photos/city.jpg, fddb/ (an *ellipseList.txt, and images/) and
genki/ (labels.csv with `image` and `smile`, and the images).
"""

import csv
import math
import random
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from hf_fer import SAMPLE_PHOTO, Recognizer
from hf_fer.inference.detection.base import Detector
from hf_fer.inference.detection.boxes import compute_iou
from hf_fer.inference.media.image import open_image, read_image

MIN_IOU = 0.3  # an FDDB ellipse includes the hair, so its box is larger than a detector's
FACE_FRACTION = 0.85  # the height of a detector's box, relative to the ellipse
HEAD_COUNT = 48


def read_fddb_boxes(directory: Path) -> Iterator[tuple[Path, np.ndarray]]:
    """Yield each image with the (N, 4) bounding boxes of its ellipses."""
    lines = iter(next(directory.glob("*ellipseList.txt")).read_text().splitlines())
    for name in lines:
        major, minor, angle, x, y, _ = np.loadtxt([next(lines) for _ in range(int(next(lines)))], ndmin=2).T
        half_width = np.hypot(major * np.cos(angle), minor * np.sin(angle))
        half_height = np.hypot(major * np.sin(angle), minor * np.cos(angle))
        boxes = np.column_stack([x - half_width, y - half_height, x + half_width, y + half_height])
        yield directory / "images" / f"{name}.jpg", boxes


def measure_fddb(detector: Detector, directory: Path) -> dict[str, str]:
    counts, seconds = [], 0.0
    for path, expected_boxes in read_fddb_boxes(directory):
        image, start_time = open_image(path), time.process_time()
        unmatched = np.reshape([face.box for face in detector.detect_faces(image)], (-1, 4))
        seconds += time.process_time() - start_time
        detection_count = len(unmatched)
        for box in expected_boxes:
            if (iou := compute_iou(box, unmatched)).max(initial=0) >= MIN_IOU:
                unmatched = np.delete(unmatched, iou.argmax(), axis=0)
        counts.append((len(expected_boxes), detection_count - len(unmatched), len(unmatched)))
    expected_count, matched_count, unmatched_count = np.sum(counts, axis=0)
    recall, unmatched_rate = matched_count / expected_count, 100 * unmatched_count / len(counts)
    return {
        f"Recall on FDDB ({len(counts)} photos, {expected_count} faces)": f"{recall:.1%}",
        "Boxes that match no labelled face, per 100 of those photos": f"{unmatched_rate:.0f}",
        "CPU time per FDDB photo, without decoding": f"{1000 * seconds / len(counts):.1f} ms",
    }


def count_small_heads(detector: Detector, directory: Path) -> int:
    """Paste FDDB's heads at 1/40 of the long side beside a large face, and count those that are detected."""
    portraits = [(path, boxes[0]) for path, boxes in read_fddb_boxes(directory) if len(boxes) == 1]
    generator, background, found_count = random.Random(0), read_image(SAMPLE_PHOTO), 0
    for index, (path, box) in enumerate(portraits[:HEAD_COUNT]):
        width = (800, 1280, 1920, 3000)[index % 4]
        scene = Image.new("RGB", (width, width * 2 // 3), "gray")
        if index % 8 >= 4:
            scene.paste(background.crop((0, 250, 512, 512)).resize(scene.size))
        scene.paste(background.resize((width // 2,) * 2))
        (x, y), half_side = (box[:2] + box[2:]) / 2, 0.75 * FACE_FRACTION * (box[3] - box[1])
        head = read_image(path).crop((x - half_side, y - half_side, x + half_side, y + half_side))
        head = head.resize((round(1.5 * width / 40),) * 2)
        left, top = int(width * generator.uniform(0.55, 0.9)), int(width * generator.uniform(0.05, 0.55))
        scene.paste(head, (left, top))
        center = left + head.width / 2, top + head.height / 2
        found_count += any(
            math.dist(face.center, center) < width / 80 for face in detector.detect_faces(scene)
        )
    return found_count


def measure_detector(choice: str, data: Path) -> dict[str, str]:
    recognizer = Recognizer.from_pretrained(detector=choice, threads=1)
    detector = recognizer.detector
    with (data / "genki" / "labels.csv").open() as file:
        is_smiling = {data / "genki" / row["image"]: row["smile"] == "1" for row in csv.DictReader(file)}
    correct_count = sum(
        bool(faces := recognizer.predict(path)) and (faces[0].label == "happiness") == expected
        for path, expected in is_smiling.items()
    )
    return measure_fddb(detector, data / "fddb") | {
        f"Smile accuracy on {len(is_smiling):,} GENKI photos": f"{correct_count / len(is_smiling):.1%}",
        "Faces found in an 800 px photo of a crowd": str(
            len(recognizer.predict(data / "photos" / "city.jpg"))
        ),
        f"Heads of 1/40 of the long side found beside a large face, of {HEAD_COUNT}": str(
            count_small_heads(detector, data / "fddb")
        ),
    }


def main(data: Path) -> None:
    yunet, bundled = (
        measure_detector(choice, data) for choice in (str(next(data.glob("detector/*.onnx"))), "bundled")
    )
    print("| | YuNet | `bundled` |\n|---|--:|--:|")
    for name in yunet:
        print(f"| {name} | {yunet[name]} | {bundled[name]} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
