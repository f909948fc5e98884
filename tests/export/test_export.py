import json
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from click.testing import CliRunner

import hf_fer
from hf_fer import Recognizer
from hf_fer.checkpoint import add_adapter, load_classifier, load_model, save_model
from hf_fer.cli import main
from hf_fer.errors import HfFerError
from hf_fer.export import run
from hf_fer.export.graph import export_float_graph
from hf_fer.export.parity import Parity
from hf_fer.export.run import export
from hf_fer.preprocess import to_pixel_values
from tests.export.conftest import SPEC, generate_images
from tests.models.tiny import LABELS, TINY_CONFIGS, build_tiny_model, compute_logits, generate_faces

PIXELS = to_pixel_values(generate_images(6, seed=5), SPEC)


def compute_onnx_logits(graph, pixel_values=PIXELS, options=None):
    return onnxruntime.InferenceSession(graph, options).run(None, {"pixel_values": pixel_values})[0]


@pytest.mark.parametrize("flip_averaging", [False, True])
@pytest.mark.parametrize("architecture", TINY_CONFIGS)
def test_float_graph_matches_torch_at_any_batch_size(architecture, flip_averaging):
    model = build_tiny_model(architecture, flip_averaging=flip_averaging)
    graph = export_float_graph(model, 32)
    for count in (1, 3):
        np.testing.assert_allclose(
            compute_onnx_logits(graph, generate_faces()[:count].numpy()),
            compute_logits(model)[:count],
            atol=1e-5,
        )


def test_all_four_export_in_int8_and_then_predict_without_torch(save_fitted_model, grating_dataset, tmp_path):
    directories = [save_fitted_model(architecture, architecture) for architecture in TINY_CONFIGS]
    for directory in directories:
        result = CliRunner().invoke(
            main, ["export", "--model", str(directory), "--dataset", str(grating_dataset)]
        )
        assert result.exit_code == 0, result.output
        assert "on 24 faces" in result.stdout and result.stdout.splitlines()[-1].startswith("int8")
        graph = (directory / "model.onnx").read_bytes()
        assert not any(
            str(path).encode() in graph for path in (Path(hf_fer.__file__).parent, sys.prefix, "/tmp")
        )
        # A range found at run time would make these differ.
        np.testing.assert_allclose(
            compute_onnx_logits(graph, PIXELS[:1]), compute_onnx_logits(graph)[:1], atol=1e-4
        )

    (tmp_path / "faces").mkdir()
    for index, image in enumerate(generate_images(3, seed=5)):
        image.save(tmp_path / "faces" / f"{index}.png")
    script = """
import contextlib, sys
sys.modules["torch"] = sys.modules["transformers"] = None
from hf_fer.cli import main
for model in sys.argv[1:]:
    with contextlib.suppress(SystemExit):
        main(["predict", "faces", "--cropped", "--model", model, "--output", model + ".jsonl"])
"""
    process = subprocess.run(
        [sys.executable, "-c", script, *TINY_CONFIGS], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    for directory in directories:
        rows = [json.loads(line) for line in directory.with_suffix(".jsonl").read_text().splitlines()]
        expected = torch.from_numpy(load_classifier(directory).compute_logits(PIXELS[:3])).softmax(1)
        assert [row["label"] for row in rows] == LABELS
        np.testing.assert_allclose(
            [[row[f"p_{name}"] for name in LABELS] for row in rows], expected, atol=0.03
        )


def test_int8_weights_cannot_overflow_without_vnni(save_fitted_model, grating_dataset):
    model = onnx.load(export(save_fitted_model("compact_fer"), grating_dataset).path)
    weights = [tensor for tensor in model.graph.initializer if tensor.data_type == onnx.TensorProto.INT8]
    # The sum of two products of 255 and a weight must fit in 16 bits.
    assert 60 <= max(np.abs(onnx.numpy_helper.to_array(tensor).astype(int)).max() for tensor in weights) <= 64


def test_export_falls_back_to_float_if_int8_fails_parity(save_fitted_model, grating_dataset, monkeypatch):
    monkeypatch.setattr(
        run,
        "generate_int8_candidates",
        lambda *_: [("int8", export_float_graph(build_tiny_model("compact_fer"), 32))],
    )
    directory = save_fitted_model("compact_fer")
    report = export(directory, grating_dataset)
    assert [
        (candidate.precision, candidate.parity.is_within_tolerance) for candidate in report.candidates
    ] == [
        ("int8", False),
        ("float32", True),
    ]
    np.testing.assert_allclose(
        compute_onnx_logits(report.path), load_classifier(directory).compute_logits(PIXELS), atol=1e-3
    )


def test_export_writes_nothing_if_float_fails_parity(save_fitted_model, grating_dataset):
    model, spec = load_model(directory := save_fitted_model("compact_fer"))
    model.classifier.bias.data[0] = torch.nan
    save_model(model, spec, directory)
    with pytest.raises(HfFerError, match="weights are finite"):
        export(directory, grating_dataset)
    assert not (directory / "model.onnx").exists()


@pytest.mark.parametrize("saver", ["save_model", "peft"])
def test_an_exported_adapter_runs_without_its_base(save_fitted_model, grating_dataset, tmp_path, saver):
    model = add_adapter(load_model(save_fitted_model("compact_fer"))[0], "ssf", ssf_init_std=0.01).eval()
    adapter = tmp_path / "adapter"
    save_model(model, SPEC, adapter) if saver == "save_model" else model.save_pretrained(adapter)
    export(adapter, grating_dataset, int8=False)
    shutil.rmtree(tmp_path / "model")
    results = Recognizer.from_pretrained(adapter).classify(generate_images(6, seed=5))
    expected = model(torch.from_numpy(PIXELS)).logits.softmax(1).detach()
    np.testing.assert_allclose([list(face.probabilities.values()) for face in results], expected, atol=1e-3)


def test_export_preserves_unsupported_processor_and_suggests_output(
    save_fitted_model, grating_dataset, tmp_path
):
    directory, processor = save_fitted_model("compact_fer"), '{"size": {"shortest_edge": 32}}'
    (directory / "preprocessor_config.json").write_text(processor)
    with pytest.raises(HfFerError, match="Add --output"):
        export(directory, grating_dataset)
    with pytest.raises(HfFerError, match="not empty"):
        export(directory, grating_dataset, output=directory)
    export(directory, grating_dataset, output=tmp_path / "copy", int8=False)
    assert Recognizer.from_pretrained(tmp_path / "copy").runtime == "onnx"
    assert (directory / "preprocessor_config.json").read_text() == processor


def test_without_validation_it_checks_on_training_faces_and_never_on_test(
    save_fitted_model, grating_dataset, tmp_path
):
    dataset = Path(shutil.copytree(grating_dataset, tmp_path / "no-validation"))
    (dataset / "validation.parquet").unlink()
    assert export(save_fitted_model("compact_fer"), dataset, int8=False, check_faces=20).faces == 20
    (dataset / "train.parquet").unlink()
    with pytest.raises(HfFerError, match="has no split 'train'"):
        export(tmp_path / "model", dataset.rename(tmp_path / "only-test"))


def test_a_full_disk_keeps_the_earlier_files(save_fitted_model, grating_dataset):
    directory = save_fitted_model("compact_fer")
    export(directory, grating_dataset)
    before = {path.name: path.read_bytes() for path in directory.iterdir()}
    model, spec = load_model(directory)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
        for int8 in (True, False):
            with pytest.raises(OSError, match="too large"):
                export(directory, grating_dataset, int8=int8)
        with pytest.raises((OSError, HfFerError), match="too large"):
            save_model(model, spec, directory)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path.name: path.read_bytes() for path in directory.iterdir()} == before


def test_interrupted_write_preserves_existing_file(save_fitted_model, grating_dataset):
    directory = save_fitted_model("compact_fer")
    before = export(directory, grating_dataset).path.read_bytes()
    script = """
import resource, signal, sys
from hf_fer.export import run
run.complete_model_directory = lambda *_: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # the kernel then ends the process at that byte
run.export(*sys.argv[1:], int8=False)
"""
    process = subprocess.run(
        [sys.executable, "-c", script, directory, grating_dataset], capture_output=True, text=True
    )
    assert process.returncode == -signal.SIGXFSZ, process.stderr
    assert (directory / "model.onnx").read_bytes() == before
    assert export(directory, grating_dataset, int8=False).path.read_bytes() != before


def test_parity_on_hand_worked_probabilities():
    parity = Parity.from_logits(np.log([[0.6, 0.4], [0.45, 0.55]]), np.log([[0.7, 0.3], [0.75, 0.25]]))
    assert (parity.agreement, parity.mean_probability_error, parity.max_probability_error) == pytest.approx(
        (0.5, 0.2, 0.3)
    )
    assert Parity(0.99, 0.01, 0.2).is_within_tolerance
    assert (
        not Parity(0.989, 0.001, 0.01).is_within_tolerance and not Parity(1, 0.05, 0.05).is_within_tolerance
    )
