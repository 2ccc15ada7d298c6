"""Holds this machine's GPUs against the rules that cumatrix's simulated GPUs follow, and saves a recording."""

from __future__ import annotations

import argparse
import collections
import importlib
import itertools
import os
import signal
import sys
import textwrap
import time
import traceback
from typing import Mapping, Sequence

from . import recording, rules, runner
from .machine import Machine, NoGpu, survey
from .rule import Rule
from .runner import HOLDS, HUNG, NOT_RUN, Result

DEFAULT_FILE = "selftest-recording.json"
DEFAULT_TIME_LIMIT = 480

EXIT_DIFFERS = 1
EXIT_NOTHING_RAN = 2
EXIT_FAULT = 3
EXIT_INTERRUPTED = 130

_RULE_SECONDS = 60
_TORCH_RULE_SECONDS = 150
_MORE_TIME = "more time than --time-limit gave"


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the program, and return its exit status."""
    options = _parser().parse_args(arguments)
    # A terminal in the C locale would otherwise end the run at a library's first accent.
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace", line_buffering=True)  # type: ignore[union-attr]
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    try:
        return _run(options)
    except NoGpu as error:
        _say(f"There is no GPU to test: {error}. Nothing was run or recorded.")
        return EXIT_NOTHING_RAN
    except OSError as error:
        _say(f"The self-test can't go on: {error}. Check the free space and the permissions.")
        return EXIT_FAULT
    except KeyboardInterrupt:
        _say("Interrupted.")
        return EXIT_INTERRUPTED
    except Exception:
        # Python's own status for this is 1, which would read as a difference.
        _say(f"{traceback.format_exc()}That is a bug in the self-test, and says nothing of the GPUs. Please report it.")
        return EXIT_FAULT


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", metavar="FILE", default=DEFAULT_FILE, help="the recording (default: %(default)s)")
    parser.add_argument("-k", metavar="TEXT", action="append", help="only the rules with this in their names")
    parser.add_argument(
        "--time-limit",
        metavar="SECONDS",
        type=float,
        default=DEFAULT_TIME_LIMIT,
        help="leave the remaining rules out after this long (default: %(default)s)",
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="print no progress")
    parser.add_argument("-v", "--verbose", action="store_true", help="print each rule")
    parser.add_argument("--no-summary", action="store_true", help=argparse.SUPPRESS)  # cumatrix has its own.
    return parser


def _run(options: argparse.Namespace) -> int:
    deadline = time.monotonic() + options.time_limit
    chosen = rules.matching(options.k)
    if not chosen:
        _say(f"-k {' '.join(options.k)}: no rule has that in its name. The areas are {', '.join(rules.AREAS)}.")
        return EXIT_NOTHING_RAN
    if os.path.exists(options.out) and not os.path.isfile(options.out):
        _say(f"--out {options.out}: that is no plain file. Name one, as in --out {DEFAULT_FILE}.")
        return EXIT_NOTHING_RAN

    runner.prepare_process()
    machine = survey({rule.part for rule in chosen})
    if not options.quiet:
        _say(_describe(machine))
        _say(_describe_proof(machine))

    # It is saved after each rule, so a run that is killed leaves what it had seen.
    results = {rule.name: Result(NOT_RUN, _MORE_TIME) for rule in chosen}
    recording.save(recording.make(machine, results), options.out)
    for area, rules_of_area in itertools.groupby(chosen, key=lambda rule: rule.name.partition("/")[0]):
        outcomes = []
        for rule in rules_of_area:
            result = results[rule.name] = _try(rule, machine, deadline)
            recording.save(recording.make(machine, results), options.out)
            outcomes.append(result.outcome)
            _report(rule, result, options)
        if not options.quiet:
            _say(f"{area:<20}{_count(outcomes)}")

    if not options.quiet:
        _report_needs(results)
    outcomes = [result.outcome for result in results.values()]
    if not options.no_summary:
        print(f"{_count(outcomes)}. The simulator follows every rule, so it differs wherever one doesn't hold.")
        print(_describe_proof(machine))
        print(f"The recording is {options.out}. `cumatrix selftest --replay FILE` runs it against the simulator.")
    if set(outcomes) - {HOLDS, NOT_RUN}:
        return EXIT_DIFFERS
    return 0 if HOLDS in outcomes else EXIT_NOTHING_RAN


def _try(rule: Rule, machine: Machine, deadline: float) -> Result:
    seconds_left = deadline - time.monotonic()
    if seconds_left <= 0:
        return Result(NOT_RUN, _MORE_TIME)
    seconds = _RULE_SECONDS
    if rule.part == "torch" and "torch" in machine.versions:
        # Imported here once, it is in every later fork. The survey has shown that it imports, and starts no CUDA.
        machine.show_gpus(rule.part)
        importlib.import_module("torch")
        seconds = _TORCH_RULE_SECONDS
    result = runner.run(rule, machine, min(seconds, seconds_left))
    if result.outcome == HUNG and seconds_left < seconds:
        return Result(NOT_RUN, _MORE_TIME)
    return result


def _report(rule: Rule, result: Result, options: argparse.Namespace) -> None:
    if result.outcome not in (HOLDS, NOT_RUN):
        _say(f"{result.outcome.upper()} {rule.name}\n{textwrap.indent(result.detail, '    ')}")
    elif options.verbose:
        needs = f": it needs {result.detail}" if result.outcome == NOT_RUN else ""
        _say(f"  {result.outcome:<8}{rule.name}{needs}")


def _report_needs(results: Mapping[str, Result]) -> None:
    needs = collections.Counter(result.detail for result in results.values() if result.outcome == NOT_RUN)
    if needs:
        _say("Not run, for want of:")
    for need, count in needs.most_common():
        _say(f"{count:>5}  {need}")


def _count(outcomes: Sequence[str]) -> str:
    held, not_run = outcomes.count(HOLDS), outcomes.count(NOT_RUN)
    return f"{held} held, {len(outcomes) - held - not_run} didn't hold, {not_run} not run"


def _describe(machine: Machine) -> str:
    names = [gpu.card["name"] for gpu in machine.gpus]
    names += [f"{gpu.card['name']} in MIG mode" for gpu in machine.partitioned]
    cards = [f"{count} x {name}" for name, count in collections.Counter(names).items()]
    versions = [f"{part} {version}" for part, version in machine.versions.items()]
    return f"Testing {', '.join(cards)}, with {', '.join(versions)}."


def _describe_proof(machine: Machine) -> str:
    if machine.why_not_hardware:
        return f"This is not on hardware: {machine.why_not_hardware}."
    return "This is on hardware: NVIDIA's kernel driver is in use, and a kernel computed a random sum."


def _say(text: str) -> None:
    print(text, file=sys.stderr)
