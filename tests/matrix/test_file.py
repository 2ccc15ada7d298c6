import datetime
import re

import pytest

from harness.errors import BadInput
from harness.matrix import cells, file

SCENARIOS = "scenarios:\n  s: {script: s.py}\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "s.py").touch()

    def read(text):
        path = tmp_path / "matrix.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return file.read(path.relative_to(tmp_path))

    return read


def expand(suite, releases=()):
    return cells.expand(suite, "3.11", lambda name, value, as_of: releases)


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        ("matrix: {a: 1}\nscenario: {}\n", 2, "unknown key `scenario`. Did you mean `scenarios`?"),
        ("suites:\n  one:\n    as_of: 2020-01-01\n", 3, "in suite `one`. Did you mean `as-of`?"),
        ("scenarios:\n  s:\n    script: s.py\n    gpus: {cuont: 2}\n", 4, "under `gpus` in scenario `s`. Did you"),
        ("scenarios:\n  s:\n    script: s.py\n    gpus: {by: uid}\n", 4, "Did you mean `uuid`?"),
        ("scenarios:\n  s:\n    script: s.py\n    gpus: two\n", 4, "Give it a whole number"),
        ("scenarios:\n  s:\n    script: s.py\n    gpus: {count: 2, visible: [2]}\n", 4, "Raise `count`"),
        ("scenarios:\n  s:\n    script: s.py\n    timeout: 0\n", 4, "greater than 0"),
        ("scenarios:\n  s:\n    script: s.py\n    env: {CUDA_VISIBLE_DEVICES: 0}\n", 4, "weren't leased"),
        ("scenarios:\n  s:\n    script: s.py\n    artifacts: ../x\n", 4, "outside the working folder"),
        ("scenarios:\n  s: {script: ss.py}\n", 2, "there is no script `ss.py`. Did you mean `s.py`?"),
        ("scenarios:\n  s: {script: ''}\n", 2, "there is no script"),
        ("scenarios:\n  s: {command: [python, ss.py]}\n", 2, "there is no script `ss.py`"),
        ("scenarios:\n  s: {script: s.py, artifacts: '**.txt'}\n", 2, "is no glob"),
        ("scenarios:\n  s: {script: s.py, artifacts: .}\n", 2, "is no glob"),
        (SCENARIOS + "matrix:\n  a: 1\n  exlude: {a: 1}\n", 5, "Did you mean `exclude`?"),
        (SCENARIOS + "matrix: {_x: 1}\n", 3, "can't name an axis"),
        (SCENARIOS + "requires: ['conda:zlib=1.2=*=3']\n", 3, "no package of conda-forge"),
        ("scenarios:\n  s: {gpus: 1}\n", 2, "one of `script`, `command` and `pytest`"),
        ("scenarios:\n  s: {command: python -V}\n", 2, "no shell splits a command"),
        ("scenarios:\n  s: {pytest: [tests]}\n", 2, "there is no file or folder `tests`"),
        ("scenarios:\n  s: {pytest: s.py -x}\n", 2, "No shell splits it"),
        ("scenarios:\n  s: {script: s.py, known-bad: {test: a}}\n", 2, "only a `pytest` scenario's `known-bad`"),
        ("matrix: {torch: 1}\nscenarios:\n  s: {script: s.py, known-bad: {torhc: 1}}\n", 3, "Did you mean `torch`?"),
        (SCENARIOS + "project: .\n", 3, "has no pyproject.toml or setup.py"),
        (SCENARIOS + "matrix: {a: 'git+https://me:pw@example.org/a@main'}\n", 3, "would end up in the lock"),
        ("scenarios:\n  ../s: {script: s.py}\n", 2, "can't be a name"),
        ("scenarios:\n  s:\n", 2, "`s` is empty"),
        ("matrix: {a: 1}\n", 1, "there is nothing to run"),
        ("", 1, "the file is empty"),
        (SCENARIOS + "matrix:\n  cuda: [cu113,\n    11.7]\n", 5, "Did you mean `cu117`?"),
        (SCENARIOS + "matrix:\n  cuda: cu999\n", 4, "describe it under `variants`"),
        (SCENARIOS + "matrix:\n  a: []\n", 4, "the axis `a` is empty"),
        (SCENARIOS + "matrix:\n  a:\n", 4, "`a` is empty"),
        (SCENARIOS + "matrix:\n  a: [newest]\n", 4, "`newest` is no value for `a`"),
        (SCENARIOS + "matrix:\n  a: >=1.8\n", 4, "Put a specifier in quotes"),
        (SCENARIOS + "matrix:\n  a: [>=1.8]\n", 4, "Put a specifier in quotes"),
        (SCENARIOS + "matrix:\n  a: 1\n  a: 2\n", 5, "already given on line 4"),
        (SCENARIOS + "matrix:\n  a-b: 1\n  A_b: 2\n", 5, "a second time"),
        (SCENARIOS + "matrix:\n\ta: 1\n", 4, "spaces, not tabs"),
        (SCENARIOS + "matrix:\n  a: [1, 2\n  b: 3\n", 4, "this isn't YAML"),
        ("version:\xa01\n" + SCENARIOS, 1, "no-break space"),
        ("```yaml\n" + SCENARIOS + "```\n", 1, "Markdown fence"),
        (SCENARIOS + "matrix:\n  python: [3.6]\n", 4, "Give 3.7 or later"),
        (SCENARIOS + "matrix:\n  torch: 1\n  exclude:\n    - {torhc: 1}\n", 6, "Did you mean `torch`?"),
        (SCENARIOS + "matrix:\n  a: 1\n  b: 1\n  include:\n    - {a: 2}\n", 7, "Give this one `b` too"),
        (SCENARIOS + "as-of: 01/02/2024\n", 3, "as in 2023-04-30"),
        (SCENARIOS + "as-of: 2023-02-30\n", 3, "is no date"),
        (SCENARIOS + "version: 2\n", 3, "upgrade cumatrix"),
        (SCENARIOS + "torch-from: conda\n", 3, "conda-forge"),
        (SCENARIOS + "requires:\n  - six\n  - numpy 2\n", 5, "is no requirement"),
        (SCENARIOS + "requires: ['x @ https://example.org/x.whl']\n", 3, "a URL can't be locked"),
        (SCENARIOS + "requires: [-r absent.txt]\n", 3, "can't read absent.txt"),
        (SCENARIOS + "requires: ['conda:nvidia::nccl']\n", 3, "with no channel"),
        (SCENARIOS + "variants:\n  mine: {toolkit: x}\n", 4, "`cuda` is missing in variant `mine`"),
        (SCENARIOS + "matrix: {a: 1}\nbuilds:\n  a: {tools: make}\n", 5, "a build needs a `check`"),
        (SCENARIOS + "matrix: {a: 1}\nbuilds:\n  a: {check: python -c x}\n", 5, "`check` isn't Python"),
        (SCENARIOS + "matrix: {a: 1}\nbuilds:\n  a: {tool: make}\n", 5, "in build `a`. Did you mean `tools`?"),
        (SCENARIOS + "matrix: {a: 1}\nbuilds:\n  a: {tools: 'nvidia::cuda'}\n", 5, "with no channel"),
        (SCENARIOS + "matrix: {a: 1}\nbuilds:\n  a: {binds: cuda}\n", 5, "`binds` takes packages"),
        (SCENARIOS + "matrix: {a: 1}\nbuilds:\n  a: horovod-ncl\n", 5, "Did you mean `horovod-nccl`?"),
        (SCENARIOS + "matrix: {a: 1}\nbuilds:\n  b: {check: import b}\n", 5, "no axis and no `requires` names `b`"),
        (SCENARIOS + "  build: {script: s.py}\nmatrix: {horovod: 1}\n", 3, "Give this one another name"),
        (SCENARIOS + "  build: {gpus: 1}\nmatrix: {horovod: 1}\n", 3, "it takes no `gpus`"),
        ("scenarios:\n  s:\n    script: s.py\n    gpus: {driver: stub, kernels: true}\n", 4, "reaches no GPU"),
        ("scenarios:\n  s:\n    script: s.py\n    gpus: {mixed: true}\n", 4, "a `count` of 2 or more"),
        (SCENARIOS + "matrix: &m {exclude: [*m]}\n", 3, "an alias that holds itself"),
        (SCENARIOS.encode() + b"# caf\xe9\n", 3, "Save the file as UTF-8"),
    ],
)
def test_a_mistake_gets_one_line_with_its_place_and_the_way_out(read, text, line, said):
    with pytest.raises(BadInput) as raised:
        read(text)
    assert re.fullmatch(rf"matrix\.yaml:{line}: .*", str(raised.value))
    assert said in str(raised.value)


def test_mistakes_come_together_and_an_inherited_one_comes_once(read):
    with pytest.raises(BadInput) as raised:
        read("scenarios: {s: {script: no.py}}\nsuites:\n  a: {matrix: {cuda: cu1}}\n  b: {}\n")
    assert [line.split(":")[1] for line in str(raised.value).splitlines()] == ["1", "3"]


def test_mistakes_of_every_kind_come_at_once_and_none_that_only_follows_from_another(read):
    text = """matrix:
      cuda: [11.7]
      torch:
      lightning: [1.0]
      lightning: [2.0]
      exclude: [{torch: 1}, {tocrh: 1}]
    \rscenarios:
      a: {scirpt: s.py}
      b: {script: gone.py, timeout: soon}
      c: {script: s.py, known-bad: {ligthnin: 1}}
    """
    with pytest.raises(BadInput) as raised:
        read(text.replace("    \r", ""))
    assert [int(line.split(":")[1]) for line in str(raised.value).splitlines()] == [2, 3, 5, 6, 8, 9, 9, 10]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_are_read_as_typed(read, encoding):
    text = "as-of: 2023-04-30\nmatrix: {python: 3.10, Py_Yaml: [v1.10.0, ==1.10]}\n"
    text += "scenarios: {s: {script: s.py, env: {A: no, B: 010}}}\n"
    suite = read(text.replace("\n", "\r\n").encode(encoding)).suites["default"]
    assert [cell.axes for cell in expand(suite)] == [{"python": "3.10", "py-yaml": v} for v in ("1.10.0", "1.10")]
    assert suite.scenarios["s"].env == {"A": "no", "B": "010"}
    assert suite.as_of == datetime.datetime(2023, 4, 30, 23, 59, 59, 999000, datetime.UTC)


def test_a_suite_inherits_what_it_leaves_out_and_requires_adds_up(read, tmp_path):
    (tmp_path / "more.txt").write_text("attrs  # why\n\nidna==3.4 \\\n  --hash=sha256:00\n")
    text = "python: 3.8\nrequires: six\nsuites:\n  a: {requires: [-r more.txt, 'conda:nccl']}\n  b: {python: 3.9}\n"
    suites = read(SCENARIOS + text).suites
    assert (suites["a"].python, suites["b"].python) == ("3.8", "3.9")
    assert (suites["a"].requires, suites["a"].conda) == (("six", "attrs", "idna==3.4"), ("nccl",))
    assert suites["b"].requires == ("six",)
    assert list(suites["b"].scenarios) == ["s"]


def test_anchors_and_merge_keys_work(read):
    suite = read("scenarios:\n  a: &a {script: s.py, timeout: 5}\n  b: {<<: *a, timeout: 7}\n").suites["default"]
    assert (suite.scenarios["b"].script, suite.scenarios["b"].timeout) == ("s.py", 7)


def test_exclude_removes_cells_and_include_adds_whole_ones(read):
    text = """
matrix:
  cuda: [cu113, cu117]
  torch: [1.11.0, 1.13.1]
  exclude: [{cuda: cu117, torch: "<1.13"}, {cuda: cu113, torch: 1.13}]
  include: [{torch: 1.12.1, cuda: cu102}, {cuda: cu113, torch: 1.11.0}]
"""
    found = [tuple(cell.axes.values()) for cell in expand(read(SCENARIOS + text).suites["default"])]
    assert found == [("cu113", "1.11.0"), ("cu117", "1.13.1"), ("cu102", "1.12.1")]


def test_a_built_in_build_applies_where_its_package_is_and_can_be_changed_or_turned_off(read):
    text = """
matrix: {horovod: [none, 0.28.1]}
suites:
  plain: {}
  changed: {builds: {horovod: {like: horovod-nccl, tools: "conda:gxx 10.*", env: {HOROVOD_WITH_GLOO: 0}}}}
  off: {builds: {horovod: none}}
"""
    plain, changed, off = map(expand, read(SCENARIOS + text).suites.values())
    assert [list(cell.builds) for cell in (*plain, *off)] == [[], ["horovod"], [], []]
    assert plain[0].id == off[0].id and len({plain[1].id, changed[1].id, off[1].id}) == 3
    build = changed[1].builds["horovod"]
    assert [spec for spec in build.tools if spec.startswith(("gxx", "make"))] == ["gxx 10.*", "make"]
    assert {"torch", "conda:nccl"} <= set(build.binds)
    assert (build.env["HOROVOD_WITH_GLOO"], build.env["HOROVOD_NCCL_LINK"]) == ("0", "SHARED")


def test_a_build_follows_the_marker_on_its_requirement(read):
    text = "matrix: {python: [3.7, 3.10]}\nrequires: \"horovod; python_version >= '3.8'\"\n"
    assert [list(cell.builds) for cell in expand(read(SCENARIOS + text).suites["default"])] == [[], ["horovod"]]


def test_include_may_stand_alone(read):
    suite = read(SCENARIOS + "matrix: {include: [{a: 1.0.0}, {a: 2.0.0}]}").suites["default"]
    assert [cell.axes for cell in expand(suite)] == [{"a": "1.0.0"}, {"a": "2.0.0"}]


def test_an_axis_wins_over_requires_and_keeps_its_extras(read):
    suite = read(SCENARIOS + "requires: ['A[x]<1', b, c]\nmatrix: {a: 2.0.0, b: none}").suites["default"]
    assert list(map(str, expand(suite)[0].requirements())) == ["c", "a[x]==2.0.0"]


def test_a_specifier_that_holds_no_release_is_a_mistake_in_the_file(read):
    with pytest.raises(BadInput, match=r"matrix.yaml:3: `a` had no release that is `>9`"):
        expand(read(SCENARIOS + "matrix: {a: '>9'}").suites["default"])
