"""Bounding box geometry."""

import numpy as np

Corners = tuple[float, float, float, float]

_NMS_BLOCK_SIZE = 32


def compute_intersection_over_min_area(a: Corners, b: Corners) -> float:
    """Return the area of the intersection of `a` and `b`, divided by the smaller of their areas."""
    if a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]:
        return 0.0
    width, height = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    return width * height / min((a[2] - a[0]) * (a[3] - a[1]), (b[2] - b[0]) * (b[3] - b[1]))


def compute_iou(box: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return the intersection over union of `box` with each of the (N, 4) `boxes`, all as corners.

    The result is (N,) for a `box` of shape (4,), and (M, N) for one of shape (M, 4).
    """
    (x1, y1, x2, y2), (left, top, right, bottom) = box.T[..., None], boxes.T
    width = np.maximum(np.minimum(x2, right) - np.maximum(x1, left), 0)
    intersection = width * np.maximum(np.minimum(y2, bottom) - np.maximum(y1, top), 0)
    return intersection / ((x2 - x1) * (y2 - y1) + (right - left) * (bottom - top) - intersection)


def select_local_maxima(boxes: np.ndarray, scores: np.ndarray, max_iou: float) -> list[int]:
    """Return the indices that greedy non-maximum suppression keeps, by descending score."""
    remaining, kept = np.argsort(-scores, kind="stable"), []
    while len(remaining):
        block = remaining[:_NMS_BLOCK_SIZE]  # one IoU matrix per block amortizes NumPy's call overhead
        is_distinct = compute_iou(boxes[block], boxes[remaining]) <= max_iou
        is_candidate = np.ones(len(remaining), bool)
        for row, index in enumerate(block.tolist()):
            if is_candidate[row]:
                kept.append(index)
                is_candidate &= is_distinct[row]
        remaining = remaining[len(block) :][is_candidate[len(block) :]]
    return kept
