"""Which known fault each failure of a report is."""

import collections
from collections.abc import Mapping
from dataclasses import dataclass

from harness.known_faults import catalogue
from harness.known_faults.catalogue import KnownFault
from harness.matrix import matcher, values
from harness.results.merge import Entry, Report


@dataclass(frozen=True)
class Diagnoses:
    """The known faults that bear on a report."""

    faults: Mapping[str, KnownFault]
    """By name, in the order of their files."""
    names: Mapping[Entry, str]
    """The name of each explained failure's fault."""

    def not_cured_in(self, entry: Entry) -> list[str]:
        """Name the faults for which an entry's cell must not be recommended, even if it passed."""
        names = []
        for name, fault in self.faults.items():
            if any(matcher.matches(rule, versions_in(entry)) for rule in fault.no_cure):
                names.append(name)
        return names


def diagnose(report: Report) -> Diagnoses:
    """Explain the failures that are known faults.

    One message can have many causes, so it isn't enough. The fault must also name the scenario, and cover the cell.
    """
    # The report's own faults come first, and replace built-in ones of the same name.
    known = dict(report.own_faults)
    for name, fault in catalogue.built_in().items():
        known.setdefault(name, fault)
    names_by_scenario = collections.defaultdict(list)
    for name, fault in known.items():
        for scenario in fault.scenarios:
            names_by_scenario[scenario].append(name)

    names = {}
    for entry in report.entries:
        if entry.result.outcome != "fail":
            continue
        for name in names_by_scenario[entry.result.scenario]:
            if _shows_a_message(entry, known[name]) and known[name].affects_versions(versions_in(entry)):
                names[entry] = name
                break

    shown = set(names.values())
    # A fault that no scenario reproduces is still what some readers of that bug report have.
    sources = {entry.result.source for entry in names} - {None}
    for name, fault in known.items():
        if name in report.own_faults or (not fault.scenarios and fault.source in sources):
            shown.add(name)
    return Diagnoses({name: fault for name, fault in known.items() if name in shown}, names)


def _shows_a_message(entry: Entry, fault: KnownFault) -> bool:
    result = entry.result
    text = result.reason
    if result.test is None:  # Tests share a log, so what it says may be of another test.
        text += entry.run.log_of(result) or ""
    return any(message in text for message in fault.messages)


def versions_in(entry: Entry) -> matcher.Facts:
    """Return the axes and the packages of an entry's cell, as rules name them."""
    versions = {axis: [value] for axis, value in entry.result.axes.items()}
    for package in entry.run.packages(entry.result):
        name = package["distribution"] or package["name"]
        versions[name] = [package["version"]]
        if not package["distribution"]:
            versions[values.CONDA + name] = [package["version"]]
    return versions
