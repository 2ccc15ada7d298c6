"""A cell's full lock as one file, from which a reader can install exactly the packages that were tested.

It is a requirements file with hashes. The conda packages are comments in it, so that there is one file to download.
"""

import shlex

from harness.reporting import install, source_builds, wording
from harness.reporting.install import AND_THEN, Contents
from harness.results.cells import CellResults
from harness.system.text import inert

_CONDA_PREFIX = "# conda "


def name(cell: CellResults) -> str:
    """Return the name under which `command` looks for the file."""
    return f"lock-{cell.id}.txt"


def command(cell: CellResults, contents: Contents) -> str:
    """Return the command that makes `./cell` from the file, and compiles its source builds."""
    file = shlex.quote(name(cell))
    conda_specs = f"$(sed -n 's/^{_CONDA_PREFIX}//p' {file})"
    # micromamba always adds pip. Without --no-deps, that would bring today's setuptools.
    commands = [f"{install.conda_command(cell, ['--no-deps'])} {conda_specs}"]
    commands += install.torch_index_commands(contents.wheels)
    if contents.wheels:
        commands.append(install.uv_command("--no-deps", "-r", name(cell)))
    builds = source_builds.of_cell(cell, contents)
    commands += [build.command for build in builds]
    commands += [build.check for build in builds]
    return AND_THEN.join(commands)


def text(cell: CellResults, contents: Contents) -> str:
    """Return the file's text, which starts with how to install it."""
    builds = source_builds.of_cell(cell, contents)
    built = [build.package for build in builds]
    comments = [
        wording.cell_name(cell.suite, cell.axes),
        f"Passed on {cell.representative.run.facts.start_label}, on {contents.platform}.",
        *cell.caveats,
        *(install.why_omitted(package) for package in contents.others if package not in built),
        *(build.note for build in builds if build.note),
        "To install it into ./cell, with bash, micromamba and uv:",
        *(f"    {line}" for line in command(cell, contents).splitlines()),
    ]
    lines = [f"# {comment}" for comment in comments]
    lines.append("")
    lines += [_CONDA_PREFIX + install.exact_spec(package) for package in contents.conda]
    lines.append("")
    lines += [f"{install.pin(wheel)} --hash=sha256:{wheel['sha256']}" for wheel in contents.wheels]
    # A run may be someone else's, and a line break in its text would slip an option of theirs into the file.
    return "\n".join(" ".join(inert(line).splitlines()) for line in lines)
