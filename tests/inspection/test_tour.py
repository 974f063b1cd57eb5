from pathlib import Path

import nbformat
from nbclient import NotebookClient

TOUR = Path(__file__).parents[2] / "examples" / "tour.ipynb"


def test_the_tour_is_kept_without_outputs():
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in nbformat.read(TOUR, 4).cells)


def test_the_tour_runs(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # Threads that share their cores with other tests mostly spin.
    notebook = NotebookClient(nbformat.read(TOUR, 4), timeout=600, startup_timeout=300).execute()
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    results = [output.data for output in outputs if output.output_type == "execute_result"]
    html = "".join(result.get("text/html", "") for result in results)
    for part in ("JsonSchema grammar", "/pets/0/kind", "out of order", "Left out by strict=False", "can stop"):
        assert part in html
    assert results[-1]["text/plain"].startswith("Pet(name=")
