"""What a run records of each scenario for the readers of a report, who don't have the matrix file."""

import ast
import shlex
from pathlib import Path

from harness.matrix.model import CHECKS, Scenario
from harness.results.facts import Setting
from harness.simulator import catalogue

_LONGEST_DESCRIPTION = 300


def description(scenario: Scenario, folder: Path) -> str:
    """Say what a scenario checks, or failing that, what it runs. Its paths start at `folder`."""
    if scenario.description:
        return " ".join(scenario.description.split())
    if scenario.command == CHECKS:
        return "Compiles the packages that have to be built from source in this cell, and checks that they load."
    if scenario.script is not None:
        text = _docstring_summary(folder / scenario.script)
        words = [scenario.script]
    elif scenario.pytest is not None:
        text = ""
        words = [*scenario.launcher, "pytest", *scenario.pytest]
    else:
        text = ""
        words = list(scenario.command or ())
    return (text or f"Runs {shlex.join([*words, *scenario.args])}")[:_LONGEST_DESCRIPTION]


def _docstring_summary(script: Path) -> str:
    try:
        docstring = ast.get_docstring(ast.parse(script.read_bytes())) or ""
    except (OSError, SyntaxError, ValueError, RecursionError):
        return ""
    first_paragraph = docstring.partition("\n\n")[0]
    return " ".join(first_paragraph.split())


def setting(scenario: Scenario) -> Setting:
    """Return what is particular about the machine that a scenario asks for."""
    particulars: Setting = {}
    if scenario.stand_in:
        particulars["stand_in"] = " ".join(scenario.stand_in.split())
    request = scenario.gpus
    if request is None:
        return particulars
    if request.driver:
        particulars["driver"] = request.driver
    if request.count and (request.model or request.by == "mig"):
        card = catalogue.cards(request)[0]
        particulars["card"] = request.model.name if request.model else "MIG card"
        particulars["capability"] = card.capability
    return particulars
