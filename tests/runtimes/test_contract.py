"""What every runtime promises, against each real one."""

import json
import signal
import sys
import uuid
from pathlib import Path

import pytest

from harness.incell.startup.cumatrix_hooks.wine import linux_path
from tests.runtimes.tiers import IN_EACH_RUNTIME, UNDER_WINE, slow_in_containers_and_wine
from tests.world.project import eventually, finish, survivors

# Windows has no signals, process groups or sh. test_wine.py has the like of the tests that are about those.
also_under_wine = pytest.mark.parametrize("anywhere", [*IN_EACH_RUNTIME, UNDER_WINE], indirect=True)


@pytest.mark.smoke
@also_under_wine
def test_how_a_scenario_ends_decides_its_outcome(anywhere):
    anywhere.matrix(
        "",
        passes="print('Error: not one')",
        raises="import json; json.loads('{')",
        exits_137="raise SystemExit(137)",
        crashes="import faulthandler; faulthandler._read_null()",
        reads_input="import sys; assert sys.stdin.read() == ''",
        prints_bytes="import os; os.write(1, b'\\xff\\xfe\\n'); raise KeyError(1)",
    )
    done = anywhere.run()
    assert {result["scenario"]: (result["outcome"], result["reason_code"]) for result in done.results} == {
        "passes": ("pass", "passed"),
        "raises": ("fail", "exit-status"),
        "exits_137": ("fail", "exit-status"),
        "crashes": ("fail", "signal"),
        "reads_input": ("pass", "passed"),
        "prints_bytes": ("fail", "exit-status"),
    }
    reasons = done.by("scenario", "reason")
    assert reasons["raises"].startswith("JSONDecodeError: Expecting")
    assert "SIGSEGV" in reasons["crashes"]
    assert done.status == 1
    assert {result["runtime"] for result in done.results} == {"wine" if anywhere.platform else anywhere.runtime[1]}


@pytest.mark.smoke
def test_a_signal_that_we_did_not_send_is_no_verdict(anywhere):
    anywhere.matrix(
        "",
        killed="import os; os.kill(os.getpid(), 9)",
        swallows_a_stop="import os, signal; signal.signal(15, lambda *_: os._exit(0)); os.killpg(0, 15)",
    )
    killed, swallows_a_stop = results = anywhere.run().results
    assert {(result["outcome"], result["reason_code"]) for result in results} == {("error", "killed")}
    assert "SIGKILL" in killed["reason"]
    assert "SIGTERM" in swallows_a_stop["reason"]


@pytest.mark.smoke
def test_a_cell_looks_like_any_environment(anywhere, index):
    index.publish("tool", "1.0.0", files={"tool/cli.py": "def main(): print('ran')"}, scripts="tool = tool.cli:main")
    anywhere.write("data/beside.txt", "here")
    anywhere.write("sibling.py", "")
    anywhere.write("foreign", f"#!{sys.executable}").chmod(0o755)
    anywhere.matrix(
        """
        matrix: {tool: 1.0.0}
        scenarios:
          script: {script: looks.py, args: [data/beside.txt, two words]}
          console: {command: [tool]}
          command: {command: [python, looks.py, data/beside.txt, two words]}
          folder: {command: [cat, beside.txt], cwd: data}
          absent: {command: [no-such-program]}
          absolute: {command: [cat, "%s"]}
          foreign: {command: [./foreign]}
          killed-behind-a-shell: {command: [sh, -c, 'sh -c "kill -9 \\$$"; exit $?']}
        """
        % (anywhere.folder / "data/beside.txt"),
        looks="""
        import getpass, importlib.util, multiprocessing, os, socket, sqlite3, ssl, subprocess, sys, sysconfig
        import sibling, tool
        assert open(sys.argv[1]).read() == "here" and sys.argv[2] == "two words"
        assert subprocess.check_output(["python", "-c", "import sys; print(sys.prefix)"]).decode().strip() == sys.prefix
        assert sysconfig.get_config_var("prefix") == sys.prefix
        assert ssl.get_default_verify_paths().openssl_cafile.startswith(sys.prefix)
        stamp = open(importlib.util.cache_from_source(tool.__file__), "rb").read()[8:12]
        assert int.from_bytes(stamp, "little") == int(os.stat(tool.__file__).st_mtime), "stale bytecode"
        assert getpass.getuser() and multiprocessing.Manager().list([1])[0] == 1
        """,
    )
    assert anywhere.run().by("scenario", "reason_code") == {
        "script": "passed",
        "console": "passed",
        "command": "passed",
        "folder": "passed",
        "absolute": "passed",
        "absent": "cannot-start",
        "foreign": "cannot-start",
        "killed-behind-a-shell": "killed",
    }


@also_under_wine
def test_a_scenario_gets_a_scratch_folder_and_only_the_variables_that_it_asks_for(anywhere):
    anywhere.env |= {"SLURM_NTASKS": "4", "TOKEN": "secret", "WANTED": "yes", "CUDA_VISIBLE_DEVICES": "0"}
    script = """
        import json, os
        assert os.listdir(".") == []
        open("kept.txt", "w").write("kept")
        open(os.path.expanduser("~/file"), "x")
        print(json.dumps(dict(os.environ)))
    """
    keys = "{script: s.py, env: {SET: 1}, pass-env: WANTED, artifacts: '*.txt'}"
    anywhere.matrix(f"scenarios: {{one: {keys}, two: {keys}}}", s=script)

    done = anywhere.run()

    assert done.status == 0
    variables = json.loads(anywhere.log(done.results[0]))
    visible_devices = variables.get("CUDA_VISIBLE_DEVICES", "" if anywhere.platform else None)  # Windows drops it.
    assert (variables["SET"], variables["WANTED"], visible_devices) == ("1", "yes", "")
    assert not {"SLURM_NTASKS", "TOKEN", "PIP_INDEX_URL", "DOCKER_HOST"} & variables.keys()
    folders = linux_path(variables["PYTHONPATH"]).split(":")
    assert [Path(folder).name for folder in folders] == ["startup"]  # Only our own hooks.
    assert [path.read_text() for path in anywhere.last_run.rglob("kept.txt")] == ["kept", "kept"]


# This ignores SIGTERM, and starts a child in another session whose standard error nobody reads.
STUBBORN = """
    import signal, subprocess, sys, time
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    subprocess.Popen(["python", "-c", "import time\\ntime.sleep(600)", sys.argv[1]], start_new_session=True, stderr=-1)
    time.sleep(float(sys.argv[2]))
"""


@also_under_wine
def test_a_hang_is_confirmed_alone_and_nothing_outlives_its_scenario(anywhere):
    token = uuid.uuid4().hex
    timeout = 5 if anywhere.platform else 2  # Windows processes are slow to start.
    anywhere.matrix(
        f"""
        scenarios:
          hangs: {{script: s.py, args: [{token}, 600], timeout: {timeout}, symptom: timeout, known-bad: [{{}}]}}
          leaves: {{script: s.py, args: [{token}, 0]}}
          kills-its-group: {{command: [sh, -c, 'python "$0" {token} 0; kill -9 0', s.py]}}
        """,
        s=STUBBORN,
    )
    done = anywhere.run()

    assert done.status == 3
    # Under Wine the last is an error because Windows has no sh.
    assert done.by("scenario") == {"hangs": "fail", "leaves": "pass", "kills-its-group": "error"}
    hang = done.results[0]
    assert hang["reason_code"] == "timeout"
    assert (anywhere.last_run / hang["log"]).with_name("attempt-2.log").exists()
    assert 's.py", line 4 in <module>' in anywhere.log(hang)
    if not anywhere.platform:  # Nothing outside Wine can read a pipe between two of its processes.
        assert '"<string>", line 2 in <module>' in anywhere.log(hang), "the child's stack is missing"
    assert survivors(token) == []


@slow_in_containers_and_wine
def test_a_flood_keeps_its_head_and_tail_and_the_symptom_from_its_middle(anywhere):
    script = """
        import os
        block = b"\\xff noise of rank 7\\n" * 50_000
        print("the head")
        for turn in range(2500):
            os.write(1, block)
            if turn == 20:
                print("rank 12 is lost")
        raise KeyError("the tail")
    """
    anywhere.matrix("scenarios: {s: {script: s.py, symptom: rank <n> is lost, known-bad: [{}]}}", s=script)
    # A process that held all 2.2 GB of the output would be refused the memory.
    anywhere.command = ["prlimit", "--data=1500000000", *anywhere.command]

    (result,) = anywhere.run().results

    assert (result["outcome"], result["expected"]) == ("fail", True)
    log = (anywhere.last_run / result["log"]).read_bytes()
    assert log.startswith(b"the head")
    assert log.endswith(b"KeyError: 'the tail'\n")
    assert len(log) < 3_010_000


@pytest.mark.parametrize(
    "stop", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)], ids=["SIGINT", "SIGTERM"]
)
@also_under_wine
def test_a_stop_keeps_finished_results_and_gives_the_rest_no_verdict(anywhere, stop):
    token = uuid.uuid4().hex
    anywhere.matrix(
        f"scenarios: {{quick: {{script: quick.py}}, slow: {{script: s.py, args: [{token}, 600]}}}}",
        quick="",
        s=STUBBORN,
    )
    process = anywhere.start("run", *anywhere.runtime, "-j", "1")
    eventually(lambda: len(survivors(token)) > 1)

    process.send_signal(stop)
    done = finish(process)

    assert done.status == 130
    assert "quick" in done.out
    assert done.out.splitlines()[-1].startswith("1 pass, 0 fail")
    assert json.loads((anywhere.last_run / "run.json").read_text())["interrupted"] is True
    assert survivors(token) == []


@also_under_wine
def test_a_script_and_its_inputs_may_lie_in_hidden_folders(anywhere):
    anywhere.write(".data/value.txt", "here")
    anywhere.write(".more/argument.txt", "too")
    script = """
        import sys
        assert open(sys.path[0] + "/../.data/value.txt").read() == "here" and open(sys.argv[1]).read() == "too"
    """
    anywhere.write(".ci/check.py", script)
    anywhere.matrix("scenarios: {s: {script: .ci/check.py, inputs: .data/value.txt, args: .more/argument.txt}}")
    assert anywhere.run().by("scenario") == {"s": "pass"}
