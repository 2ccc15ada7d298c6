"""An attempt's artifacts are its own, even where several scenarios work in one folder."""

import pytest

from harness.execution import workdir
from tests.execution import in_this_python

# Each waits a while for the other to overwrite its file.
WRITES_ITS_NAME = """
    import os, pathlib, time

    def test_it():
        made = pathlib.Path("made.txt")
        made.write_text(os.environ["NAME"])
        for _ in range(30):
            if made.read_text() == os.environ["NAME"]:
                time.sleep(0.05)
"""


@pytest.mark.parametrize("keys", [{"cwd": "."}, {}], ids=["cwd", "too many files to copy"])
def test_scenarios_that_keep_files_from_the_users_folder_take_turns_in_it(tmp_path, monkeypatch, keys):
    monkeypatch.setattr(workdir, "_MOST_FILES_COPIED", 0)
    scenario = {"pytest": ["test_it.py"], "artifacts": "made.txt", **keys}
    scenarios = {name: {**scenario, "env": {"NAME": name}} for name in ("first", "second")}

    in_this_python.run(tmp_path, {"test_it.py": WRITES_ITS_NAME}, scenarios, workers=2)

    kept = {file.parts[-3]: file.read_text() for file in tmp_path.glob("reports/**/attempt-1-artifacts/made.txt")}
    assert kept == {"first": "first", "second": "second"}
