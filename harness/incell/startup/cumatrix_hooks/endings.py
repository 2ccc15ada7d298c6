"""Records the exception that ends a Python process, as data."""

from __future__ import annotations

import _thread
import atexit
import os
import sys
from time import time as _now  # A scenario may patch the module's own.

from . import records, wine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType
    from typing import Any, NoReturn

# Launchers number their workers in one of these.
_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "HOROVOD_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK")
_SCRIPT_NAMES = ("__main__", "__mp_main__")

_MESSAGE_END_CHARACTERS = 3000  # A longer message keeps this much of each end. Some end in a worker's traceback.
_FRAMES_AT_EACH_END = 50
_MOST_RELATED = 30  # Causes and members, in all.


class _State:
    """What the hooks know of this process."""

    print_exception = staticmethod(sys.excepthook)
    main_thread = _thread.get_ident()
    has_recorded = False
    exit_cause: dict[str, Any] | None = None


def install() -> None:
    """Watch the two ways in which a program says why it ends: an exception that nothing catches, and `sys.exit`."""
    for name, stand_in in (("excepthook", _excepthook), ("exit", _exit)):
        # pickle finds a function by these, as when it is the target of a child process.
        stand_in.__module__ = "sys"
        stand_in.__name__ = stand_in.__qualname__ = name
        setattr(sys, name, stand_in)
    # Libraries compare these two, to see whether the program has a hook of its own.
    sys.__excepthook__ = sys.excepthook
    atexit.register(_at_exit)
    records.add("start", standard_library=wine.linux_path(os.path.dirname(os.__file__)))


def _excepthook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    """Print the exception as Python would. Record it at once, since the process may hang or crash as it exits."""
    try:
        _record_if_uncaught(error)
    finally:
        _State.print_exception(kind, error, traceback)


def _exit(status: object = None) -> NoReturn:
    """Exit as Python would. Note the message, or else the exception that the program is giving up on."""
    __tracebackhide__ = True
    if _thread.get_ident() == _State.main_thread:
        _State.exit_cause = _cause_of_exit(status)
    if status is None:
        raise SystemExit
    if isinstance(status, SystemExit):
        raise status
    raise SystemExit(status)


def _cause_of_exit(status: object) -> dict[str, Any] | None:
    handled = sys.exc_info()[1]
    if status is not None and not isinstance(status, (int, SystemExit)):
        request = SystemExit(status)
        request.__context__ = handled
        return describe(request)
    if isinstance(status, int) and status != 0 and isinstance(handled, Exception):
        return describe(handled)
    return None


def _at_exit() -> None:
    """Record what `_excepthook` didn't see: an exception that went to the program's own hook, or an exit."""
    error = getattr(sys, "last_value", None)
    if isinstance(error, BaseException):
        _record_if_uncaught(error)
    if _State.exit_cause and not _State.has_recorded:
        _record("exit", _State.exit_cause)


def _record_if_uncaught(error: BaseException) -> None:
    # A program may pass an exception that it has caught to the hook, and pytest puts those in `sys.last_value`.
    # Python sets that too before it calls the hook, but by then the exception has left every frame.
    if _State.has_recorded or error is not getattr(sys, "last_value", None):
        return
    traceback = error.__traceback__
    if traceback is None or traceback.tb_frame.f_back is None:
        _State.has_recorded = True
        _record("uncaught", describe(error))
        note_gap_in_wine(error)


def note_gap_in_wine(error: BaseException) -> None:
    """Call this for an exception that has ended a process or a test. In a Windows cell, Wine may be behind it."""
    if wine.IS_WINDOWS:
        wine.note_failure(error, full_text(error), records.symptom_pattern())


def _record(how: str, exception: dict[str, Any]) -> None:
    is_worker = any(name in os.environ for name in _RANK_VARIABLES)
    test_id = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]  # The test's phase follows its id.
    records.add("exception", how=how, worker=is_worker, test=test_id, at=_now(), exception=exception)


def describe(error: BaseException, seen: set[int] | None = None) -> dict[str, Any]:
    """Return the fields of a RaisedException, as harness/execution/exceptions.py defines them."""
    if seen is None:
        seen = set()
    fields = _describe_alone(error, seen)
    cause = _cause(error)
    while cause is not None and id(cause) not in seen and len(seen) < _MOST_RELATED:
        fields["causes"].append(_describe_alone(cause, seen))
        cause = _cause(cause)
    return fields


def full_text(error: BaseException) -> str:
    """Return the whole messages of an exception, its causes and its members."""
    texts = []
    seen = set()
    waiting = [error]
    for current in waiting:  # The list grows as we walk it.
        if id(current) not in seen:
            seen.add(id(current))
            texts.append(f"{type(current).__name__}: {_message(current)}")
            waiting += _members(current)
            cause = _cause(current)
            if cause is not None:
                waiting.append(cause)
    return "\n".join(texts)


def _describe_alone(error: BaseException, seen: set[int]) -> dict[str, Any]:
    seen.add(id(error))
    frames = []
    importing = ""
    traceback = error.__traceback__
    while traceback is not None:
        frame = traceback.tb_frame
        frames.append((frame.f_code.co_filename, traceback.tb_lineno or 0))
        is_module = frame.f_code.co_name == "<module>" and frame.f_globals.get("__file__") == frame.f_code.co_filename
        if is_module and not importing and frame.f_globals.get("__name__") not in _SCRIPT_NAMES:
            importing = str(frame.f_globals.get("__name__"))
        traceback = traceback.tb_next
    # These two are raised before any line of the module has run, so it has no frame.
    if isinstance(error, ImportError):
        importing = importing or str(error.name or "a module")
    elif isinstance(error, SyntaxError) and frames and str(error.filename).endswith(".py"):
        importing = importing or os.path.basename(str(error.filename))[: -len(".py")]

    if isinstance(error, SyntaxError) and error.filename:
        frames.append((str(error.filename), error.lineno or 0))

    members = []
    for member in _members(error):
        if id(member) not in seen and len(seen) < _MOST_RELATED:
            members.append(describe(member, seen))
    del frames[_FRAMES_AT_EACH_END:-_FRAMES_AT_EACH_END]
    return {
        "type": type(error).__name__,
        "message": _shortened(_message(error)),
        "frames": [(wine.linux_path(file), line_number) for file, line_number in frames],
        "source": _source(*frames[-1]) if frames else "",
        "importing": importing,
        "has_explicit_cause": error.__cause__ is not None,
        "causes": [],
        "members": members,
    }


def _cause(error: BaseException) -> BaseException | None:
    if error.__cause__ is not None or error.__suppress_context__:
        return error.__cause__
    return error.__context__


def _members(error: BaseException) -> list[BaseException]:
    """Before Python 3.11 a package provides the class, so go by its name."""
    if any(base.__name__ == "BaseExceptionGroup" for base in type(error).__mro__):
        return list(error.exceptions)  # type: ignore[attr-defined]
    return []


def _message(error: BaseException) -> str:
    try:
        return "\n".join([str(error), *map(str, getattr(error, "__notes__", ()))])
    except Exception:  # Its class is the scenario's code.
        return "<exception str() failed>"


def _shortened(message: str) -> str:
    if len(message) <= 2 * _MESSAGE_END_CHARACTERS:
        return message
    # Cut between words, since half a secret wouldn't be masked.
    head = message[:_MESSAGE_END_CHARACTERS].rpartition(" ")[0]
    tail = message[-_MESSAGE_END_CHARACTERS:].partition("\n")[2]
    return f"{head} [...]\n{tail}"


def _source(path: str, line_number: int) -> str:
    try:
        import linecache

        return linecache.getline(path, line_number).strip()
    except Exception:  # The scenario may hide a module that linecache needs, or have patched `open`.
        return ""
