"""What users stored with each released format. Never edit those folders: add one, and a migration if need be."""

import json
import shutil
from pathlib import Path

import pytest

FORMATS = sorted(Path(__file__).parent.glob("[0-9]*"))


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def stored(request, project):
    shutil.copytree(request.param, project.folder, dirs_exist_ok=True)
    return project


def test_its_matrix_file_and_lock_open_unchanged(stored, index):
    cells = stored.cumatrix("plan", "--all", "--locked", "--format", "json").json["cells"]
    assert [cell["state"] for cell in cells] == ["locked", "locked", "unsupported", "locked"]
    ran = json.loads((stored.folder / "run/run.json").read_text())["environments"]
    assert ({cell["environment"] for cell in cells} - {None}, index.requests) == (set(ran), [])


@pytest.mark.parametrize("killed", [False, True])
def test_its_run_opens_whole(stored, killed):
    run = json.loads((path := stored.folder / "run/run.json").read_text())
    if killed:
        path.write_text(json.dumps(run | {"finished": None, "results": []}))
    report = stored.cumatrix("report", "run", "--format", "json")

    def told(results):
        keys = ("suite", "scenario", "test", "axes", "outcome", "expected", "reason", "gpus", "environment", "log")
        return sorted(json.dumps([each[key] for key in keys]) for each in results)

    assert (report.status, len(report.results), told(report.results)) == (0, 8, told(run["results"]))
    assert "InvalidVersion: Invalid version: 'french toast'" in "".join(report.json["excerpts"])
    assert stored.cumatrix("compare", "packaging", "21.3", "latest", "--run", "run").status == 1
