"""Our hooks run inside a scenario's processes, and must never be why it fails."""

import pytest

from tests.execution import in_this_python

# Python finds a built-in module before it searches any folder, so it never sees the folder that can't be searched.
IMPORTS_PAST_A_BAD_FOLDER = """
    import sys
    unused = next(name for name in sys.builtin_module_names if name not in sys.modules)
    sys.path.insert(0, "no\\0folder")
    __import__(unused)
"""
BREAKS_OUR_IMPORT_HOOK = """
    import sys
    (hook,) = [finder for finder in sys.meta_path if type(finder).__name__ == "ShadowingHook"]
    vars(hook).clear()
    import colorsys
"""
SCRIPTS = {
    "an import that works without us": (IMPORTS_PAST_A_BAD_FOLDER, "pass passed"),
    "an import that fails without us": (IMPORTS_PAST_A_BAD_FOLDER + "    import colorsys", "fail exit-status"),
    "the standard library raises for a hook": (
        "from cumatrix_hooks import printed\nprinted.SymptomSearch('(')",
        "error other-error",
    ),
    "the check for shadowed modules breaks": (
        BREAKS_OUR_IMPORT_HOOK,
        "error other-error",
    ),
    "the standard library raises for the script": ("import re\nre.compile('(')", "fail exit-status"),
}


@pytest.mark.parametrize(("script", "expected"), SCRIPTS.values(), ids=SCRIPTS)
def test_only_what_the_scenario_itself_brought_about_is_a_failure(tmp_path, script, expected):
    finished = in_this_python.run(tmp_path, {"s.py": script}, {"s": {"script": "s.py"}})
    assert in_this_python.codes(finished) == {"whole": expected}
