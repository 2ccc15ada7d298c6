"""docs/tutorial.md, command by command, with the installed command and on real torch."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from harness import disk

ROOT = disk.PACKAGE.parent

pytestmark = pytest.mark.torch


def test_each_command_of_the_tutorial_prints_what_the_page_says(tmp_path):
    folder = shutil.copytree(ROOT / "examples/averaging", tmp_path / "averaging")
    blocks = "".join(re.findall(r"```console\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL))
    steps = [step.splitlines() for step in re.split(r"^\$ ", blocks, flags=re.MULTILINE)[1:]]
    # The page is for a machine with no GPU and no engine.
    env = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    env |= {"CUDA_VISIBLE_DEVICES": "", "DOCKER_HOST": f"unix://{tmp_path}/none.sock"}
    status = 0
    assert len(steps) > 8
    for command, *expected in steps:
        line = f"(exit {status}); {command}"
        done = subprocess.run(["bash", "-c", line], cwd=folder, env=env, capture_output=True, text=True)
        status = done.returncode
        printed = done.stdout.splitlines()
        missing = [each for each in expected if not any(shown.startswith(each) for shown in printed)]
        assert not missing and status in (0, 1), f"{command}\n{done.stdout}{done.stderr}"
