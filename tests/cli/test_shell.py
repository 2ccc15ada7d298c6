"""`cumatrix shell`, and `run --in-env`."""

import os
import pty
import re
import shlex
import subprocess

from tests.world.project import finish

SHOW = "import lib, os\nprint(lib.VERSION, sorted(os.environ), os.environ['MODE'], os.environ['CUDA_VISIBLE_DEVICES'])"
MATRIX = "matrix: {lib: [1.0.0, 2.0.0]}\nscenarios: {s: {script: s.py, env: {MODE: x}, gpus: {count: 2, by: uuid}}}"


def test_a_command_sees_what_the_scenario_saw_and_its_status_is_passed_on(anywhere, index):
    project = anywhere
    index.publish("lib", "1.0.0")
    project.matrix(MATRIX, s=SHOW + "\nraise SystemExit(7)")
    table = project.cumatrix("run", "-v", *project.runtime, "--gpus=simulated").out
    words = shlex.split(re.search("look inside: cumatrix (.*)", table)[1])

    done = project.cumatrix(*words, "--", "python", "s.py")

    (log,) = project.last_run.glob("*/1.0.0*/s/attempt-1.log")
    assert (done.status, done.out) == (7, log.read_text())
    several = project.cumatrix("shell")
    assert several.status == 2
    assert re.findall(r"--where lib=[\d.]*\d", several.err) == ["--where lib=1.0.0", "--where lib=2.0.0"]
    unsupported = project.cumatrix("shell", *project.runtime, "--where=lib=2.0.0")
    assert (unsupported.status, unsupported.out) == (2, "")


def test_on_a_terminal_it_is_a_shell_that_outlives_ctrl_c(anywhere, index):
    project = anywhere
    index.publish("lib", "1.0.0")
    project.matrix(MATRIX, s="")
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", *project.command, "shell", *project.runtime, "--where=lib=1.0.0", "--gpus=simulated"]
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen(command, cwd=project.folder, env=project.env | {"TERM": "xterm"}, **streams) as process:
        os.close(theirs)
        script = [
            (b"(cumatrix) ", b"python -c 'import lib, time; print(lib.VERSION * 2); time.sleep(600)'\n"),
            (b"1.0.01.0.0", b"\x03"),
            (b"(cumatrix) ", b"exit 5\n"),
        ]
        for awaited, typed in script:
            drawn = b""
            while awaited not in drawn:
                drawn += os.read(ours, 4096)
            os.write(ours, typed)
    os.close(ours)
    assert process.returncode == 5


def test_in_env_runs_in_an_environment_as_it_stands_and_asks_no_index(project, index, theirs):
    index.mirror()
    python = theirs(("lib", "9.0", {}))
    matrix = """
        matrix: {lib: [1.0.0, 2.0.0]}
        scenarios:
          s: {script: s.py, known-bad: {lib: '>5'}}
          old: {script: s.py, when: {lib: '<5'}}
          child: {command: [python, -c, import lib]}
          t: {pytest: []}
    """
    project.matrix(matrix, s="import lib; assert lib.VERSION < '5'")
    (project.folder / "matrix.lock").unlink()
    index.requests.clear()

    done = finish(project.start("run", "--in-env", python, "--format=json"))

    assert done.by("scenario") == {"s": "fail", "child": "pass", "t": "error"}
    assert (done.results[0]["axes"], done.results[0]["expected"]) == ({"lib": "9.0"}, True)
    assert "pytest" in done.results[2]["reason"]
    assert (index.requests, (project.folder / "matrix.lock").exists()) == ([], False)
