import pytest

from tests.world.project import eventually

# Each start leaves a numbered folder, and waits for leave to end with the status that it is given.
WAITS = """
    import itertools, os, sys, time
    folder, name = sys.argv[1:]
    for number in itertools.count(1):
        try:
            os.mkdir(f"{folder}/{name}-{number}")
            break
        except FileExistsError:
            pass
    print("start", number)
    leave = [f"{folder}/{name}-{number}/go", f"{folder}/go"]
    while not any(map(os.path.exists, leave)):
        time.sleep(0.05)
    sys.exit(int(open(next(filter(os.path.exists, leave))).read() or 0))
"""


class Gates:
    def __init__(self, folder):
        self.folder = folder

    def scenario(self, name, more=""):
        return f"{name}: {{script: waits.py, args: [{self.folder}, {name}], {more}}}"

    def wait(self, name, start=1):
        eventually((self.folder / f"{name}-{start}").exists)

    def starts(self, name):
        return len(list(self.folder.glob(f"{name}-*")))

    def open(self, start=".", status=0):
        (self.folder / "next").write_text(str(status))
        (self.folder / "next").rename(self.folder / start / "go")


@pytest.fixture
def gates(on_slurm, tmp_path):
    on_slurm.write("waits.py", WAITS)
    (tmp_path / "gates").mkdir()
    return Gates(tmp_path / "gates")
