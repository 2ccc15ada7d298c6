"""One real run, for the tests that need real logs, real environments or a browser."""

import pytest

from tests.reporting.browsing import browser, visit  # noqa: F401
from tests.reporting.made_up import NASTY
from tests.world.index import Index, torch_files
from tests.world.project import Project

MATRIX = """
    python: 3.7
    suites:
      stack:
        matrix:
          cuda: [cu102, cu117]
          torch: [1.12.1, 1.13.1]
          lib: [">=1.0"]
          exclude: [{cuda: cu102, torch: 1.13.1}, {cuda: cu117, torch: 1.12.1}]
        scenarios:
          finds:
            script: finds.py
            gpus: 1
            source: https://tracker.example/1
            symptom: finds no backend
            known-bad: [{lib: ">=1.1,<1.4"}, {lib: "1.5", torch: "1.13.1"}]
          trains: {script: finds.py, gpus: {kernels: true}}
      odd:
        requires: [lib==1.0]
        matrix: {other: [1.0.0, 9.0.0]}
        scenarios:
          nasty: {script: nasty.py, pass-env: [HF_TOKEN], env: {DB_PASSWORD: from-the-file-1}}
          absent: {command: [no-such-program]}
          tests: {pytest: [test_odd.py]}
"""
FILES = {
    "finds.py": '''
        """The library should find the backend."""
        import lib, sys, torch
        if "1.1" <= lib.VERSION < "1.4" or (lib.VERSION, torch.__version__) == ("1.5", "1.13.1"):
            print("only the log says: driver mismatch")
            raise RuntimeError("rank 0 finds no backend")
    ''',
    "nasty.py": f"""
        import os, pwd, socket, sys
        print(os.environ["HF_TOKEN"], os.environ["DB_PASSWORD"], "https://me:hunter2-x@tracker.example/1")
        print("on", socket.gethostname(), "in", __file__, sys.prefix, os.getcwd(), "/home/someone/data")
        print("-I" + sys.prefix, "2>/home/someone/x", "https://mirror.example/a/simple/lib/")
        print("::error::from the log \\x1b[31mred\\x1b[0m \\x00 ]]>")
        raise ValueError("\\x1b]0;title\\x07{NASTY} " + os.environ["HF_TOKEN"])
    """,
    "test_odd.py": f"""
        import pytest
        @pytest.mark.parametrize("word", [{NASTY!r}, "plain"])
        def test_word(word):
            assert word == "plain", "::warning::not plain"
        @pytest.mark.xfail
        def test_someday():
            assert False
    """,
}
TOKEN = "s3cr3t-of-the-caller"


@pytest.fixture(scope="session")
def recorded(tmp_path_factory, channel, cache):
    """One real run with every outcome but flaky, in `run`. Its index goes on serving."""
    folder, index = tmp_path_factory.mktemp("recorded"), Index(channel)
    project = Project.apart(folder, index, cache)
    project.env["HF_TOKEN"] = TOKEN
    index.mirror()
    for version, cuda in (("1.12.1", "10.2"), ("1.13.1", "11.7")):
        index.publish("torch", version, files=torch_files(version, cuda))
    for minor in range(6):
        index.publish("lib", f"1.{minor}", requires=["helper"])
    index.publish("helper", "1.0")
    index.publish("other", "1.0.0")
    project.write("matrix.yaml", MATRIX)
    for name, text in FILES.items():
        project.write(name, text)
    project.first_output = project.cumatrix("-v", "run", *project.runtime, "--gpus", "simulated", "--out", "run")
    index.publish("helper", "2.0")
    project.index = index
    yield project
    index.close()
