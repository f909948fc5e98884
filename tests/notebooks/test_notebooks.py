import os
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"

# What must hold at the end of each notebook, in its own variables.
CHECKS = {
    "1-photos-and-video": """
assert [face.label for face in faces] == ["happiness"]
assert len(table) == 45 and table["track"].nunique() == 1
""",
    "2-ssf-on-your-pictures": """
import pytest
tuned, merged = (Recognizer.from_pretrained(f"runs/own-{name}") for name in ("adapter", "merged"))
assert tuned.labels == ("happiness", "masked")
assert merged.predict(SAMPLE_PHOTO)[0].score == pytest.approx(tuned.predict(SAMPLE_PHOTO)[0].score, abs=1e-4)
""",
    "3-architectures-and-explanations": """
assert len(list(explain_picture(SAMPLE_PHOTO, explainers, detector))) == 1
assert len(explainers) == 4 and model.kept_counts()[-1] < model.config.num_patches
""",
    "4-datasets-and-evaluation": """
names = predictions.features["label"].names
is_correct = [names[label] == name for label, name in zip(predictions["label"], predictions["predicted"])]
assert metrics["accuracy"] == sum(is_correct) / len(is_correct) > 0
""",
    "5-events-to-a-figure": """
smiles = episodes[episodes["label"] == "happiness"]
assert len(smiles) == smiles["source"].nunique() == 4 and smiles["onset"].between(2, 4).all()
assert (changes["joke"] > 0.4).all() and (changes["joke"] > changes["news"]).all()
assert (OUTPUT / "figure.pdf").stat().st_size and (OUTPUT / "summary/report.html").is_file()
""",
}


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_the_notebook_runs(path, tmp_path):
    notebook = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "outputs could carry somebody's face"
    for cell in notebook.cells:
        if "parameters" in cell.metadata.get("tags", []):
            cell.source += "\nSTEPS = 5"
    notebook.cells.append(nbformat.v4.new_code_cell(CHECKS[path.stem]))
    environment = os.environ | {
        "PYTHONPATH": str(NOTEBOOKS),
        "HF_HOME": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": "1",
        "IPYTHONDIR": str(tmp_path / "ipython"),
    }
    NotebookClient(notebook, timeout=300, shutdown_kernel="immediate").execute(cwd=tmp_path, env=environment)
