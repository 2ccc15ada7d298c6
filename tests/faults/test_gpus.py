"""GPUs that fail in mid-run, over the double for the hardware."""

import uuid

import pytest

from tests.world.project import eventually, finish, survivors

FALLS = """
    import os, sys
    mine = os.environ["CUDA_VISIBLE_DEVICES"]
    print(mine)
    if not os.listdir(sys.argv[1]):
        open(f"{sys.argv[1]}/{sys.argv[2]}-0", "w")
        sys.exit(int(sys.argv[3]))
"""


@pytest.mark.parametrize(("fault", "status", "next_index"), [("gone", 1, "0"), ("gone", 0, "0"), ("sick", 1, "1")])
def test_what_a_failing_gpu_hits_is_tried_on_another_and_the_rest_go_on(
    project, hardware, tmp_path, fault, status, next_index
):
    """With GPU 0 gone, CUDA calls the next one 0."""
    (faults := tmp_path / "faults").mkdir()
    hardware(f'-DFAULTS="{faults}"')
    common = f"script: s.py, args: ['{faults}', {fault}, {status}]"
    project.matrix(
        f"scenarios: {{hit: {{{common}, gpus: 1}}, later: {{{common}, gpus: 3}}, all: {{{common}, gpus: 4}}}}", s=FALLS
    )

    done = project.run("-j", "1")

    assert (done.status, done.by("scenario")) == (3, {"hit": "pass", "later": "pass", "all": "error"})
    assert ("vanished" if fault == "gone" else "stopped working") in done.results[0]["reason"]
    assert project.log(done.results[0]) == f"{next_index}\n"


def test_runs_with_different_caches_share_no_gpu_even_while_a_killed_ones_scenario_dies(project, hardware, tmp_path):
    hardware()
    token = uuid.uuid4().hex
    check = f"import subprocess; assert subprocess.call(['pgrep', '-f', '{token[:-1]}[{token[-1]}]']) == 1"
    project.matrix(
        f"scenarios: {{holds: {{script: holds.py, args: {token}, gpus: 1}}, next: {{script: check.py, gpus: 1}}}}",
        holds="import time; time.sleep(600)",
        check=check,
    )
    first = project.start_run("--gpus", "1", "-k", "holds")
    supervisors = eventually(lambda: survivors(token))[0].parents()[:2]
    for each in supervisors:
        each.suspend()
    first.kill()
    first.communicate()
    project.env["CUMATRIX_CACHE"] = str(tmp_path / "another cache")
    second = project.start_run("--gpus", "1", "-k", "next")
    eventually(lambda: list((tmp_path / "locks").glob("ticket-*")) or second.poll() is not None)
    assert second.poll() is None
    for each in supervisors:
        each.resume()
    assert finish(second).by("scenario") == {"next": "pass"}
