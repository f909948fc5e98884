from itertools import chain

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_fer import SAMPLE_VIDEO, HfFerError, Recognizer
from hf_fer.inference.media.sampling import FrameSampler
from hf_fer.inference.pipeline.batching import group_by_crop_count
from hf_fer.inference.pipeline.face_model import Classifier
from hf_fer.prediction_job.workers import predict_files


@given(st.lists(st.integers(0, 9)), st.integers(1, 8))
def test_groups_keep_order_and_fit_the_batch(crop_counts, batch_size):
    groups = list(group_by_crop_count(crop_counts, int, batch_size))
    assert list(chain.from_iterable(groups)) == crop_counts
    assert all(len(group) == 1 or max(sum(group), len(group)) <= batch_size for group in groups)


@pytest.fixture
def batch_sizes(monkeypatch):
    """The size of each batch that the classifier has run."""
    batch_sizes, predict = [], Classifier.predict_probabilities

    def record_batch(self, crops):
        batch_sizes.append(len(crops))
        return predict(self, crops)

    monkeypatch.setattr(Classifier, "predict_probabilities", record_batch)
    return batch_sizes


def test_batch_size_spans_sources_and_changes_no_result(
    color_model, attribute_model, detector_choice, scene, batch_sizes
):
    images = [scene((160, 120), (70 + index, 60, 50 + index)) for index in range(6)]

    def predict_all(batch_size, threads):
        batch_sizes.clear()
        recognizer = Recognizer.from_pretrained(
            color_model,
            detector=detector_choice,
            attributes=attribute_model,
            batch_size=batch_size,
            threads=threads,
        )
        return list(recognizer.stream([*images, SAMPLE_VIDEO], end=0.5))

    expected = predict_all(batch_size=1, threads=1)
    assert set(batch_sizes) == {1}
    assert predict_all(batch_size=4, threads=1) == expected
    assert batch_sizes[:3] == [4, 2, 4]
    assert predict_all(batch_size=5, threads=3) == expected


@pytest.mark.parametrize("batch_size", [0, -1, 2.5])
def test_invalid_batch_size_is_rejected(color_model, batch_size):
    with pytest.raises(HfFerError, match="batch_size is"):
        Recognizer.from_pretrained(color_model, batch_size=batch_size)


def test_predict_command_batches_across_photos_but_stream_does_not(recognizer, scene, tmp_path, batch_sizes):
    paths = [str(tmp_path / f"{index}.png") for index in range(3)]
    for index, path in enumerate(paths):
        scene((160, 120), (70 + index, 60, 50)).save(path)

    expected = [result.faces for result in recognizer.stream(paths)]
    grouped_results = predict_files(recognizer, paths, cropped=False, sampling=FrameSampler())
    assert [result.faces for _, results in grouped_results for result in results] == expected
    assert batch_sizes == [1, 1, 1, 3]
