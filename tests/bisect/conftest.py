import pytest

BROKEN = "raise TypeError('no such option: ' + __file__)"


@pytest.fixture
def publish(index):
    """Each release's `check()` runs the code that is given for it."""

    def releases(name, bodies, **how):
        for version, body in bodies.items():
            source = f"VERSION = {version!r}\ndef check():\n    {body or 'pass'}\n"
            index.publish(name, version, files={f"{name}/__init__.py": source}, **how)

    return releases


@pytest.fixture
def ask(project):
    """Search with a script that calls lib.check()."""
    project.write("repro.py", "import lib\nlib.check()")

    def search(good, bad, *more, package="lib"):
        named = ["--package", package] if package else []
        python = [] if package == "python" or "--from-env" in more else ["--python", "3.7"]
        return project.bisect("repro.py", *named, "--good", good, "--bad", bad, *python, *more)

    return search
