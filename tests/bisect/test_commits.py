import re
import shlex

import pytest

from tests.bisect.conftest import BROKEN
from tests.world.repository import Repository


@pytest.fixture
def repo(tmp_path):
    return Repository(tmp_path / "a repo")


def test_a_merge_is_followed_into_its_branch_and_the_work_tree_is_left_alone(repo, ask):
    repo.commit("on main")
    repo.commit("does not build", builds=False)
    repo.commit("builds again")
    repo.branch("topic", repo.first)
    before, culprit = repo.commit("harmless"), repo.commit("break it", BROKEN)
    repo.commit("after")
    repo.merge("topic")
    repo.commit("last")
    (repo.folder / "lib.py").write_text("unsaved work")
    state = [repo.git("status", "--porcelain", "--ignored", "--branch"), repo.git("reflog"), repo.git("show-ref")]

    done = ask(repo.first[:8], "HEAD", "--repo", str(repo.folder), package=None)

    assert (done.status, done.pair) == (0, [before, culprit])
    assert done.json["changes"] == [{"package": "lib", "good": before, "bad": culprit}]
    assert state == [
        repo.git("status", "--porcelain", "--ignored", "--branch"),
        repo.git("reflog"),
        repo.git("show-ref"),
    ]
    assert (repo.folder / "lib.py").read_text() == "unsaved work"


def test_commits_that_do_not_build_are_a_range(repo, ask):
    hidden = [repo.commit("one", builds=False), repo.commit("two", BROKEN, builds=False)]
    after = repo.commit("builds again")
    repo.commit("last")
    done = ask(repo.first, "main", "--repo", repo.folder.as_uri())
    assert (done.status, done.pair) == (0, [repo.first, *hidden, after])
    assert next(each for each in done.json["probes"] if each["at"] in hidden)["reason"].endswith("commit doesn't build")


def test_releases_lead_on_to_the_commit_from_a_tag_that_is_no_ancestor(repo, ask, publish):
    publish("lib", {"1.0.0": "", "1.0.1": "", "1.1.0": BROKEN, "1.2.0": BROKEN})
    before, culprit = repo.commit("before"), repo.commit("break it", BROKEN)
    repo.commit("release")
    repo.git("tag", "-a", "v1.1.0", "-m", "a tag")
    repo.branch("stable", repo.first)
    repo.commit("back-port")
    repo.git("tag", "lib-1.0.1")

    done = ask("1.0.0", "1.2.0", "--repo", str(repo.folder))

    assert (done.pair, done.json["requirement"]) == ([before, culprit], "lib<1.1.0")
    assert (done.json["releases"]["good"], done.json["releases"]["bad"]) == ("1.0.1", "1.1.0")
    repo.git("tag", "-d", "lib-1.0.1")
    done = ask("1.0.1", "1.1.0", "--repo", str(repo.folder))
    assert (done.pair, "no tag for 1.0.1" in done.json["notes"][1]) == (["1.0.1", "1.1.0"], True)


def test_where_the_fork_is_bad_too_the_answer_is_the_fix_on_the_good_branch(repo, ask):
    fork = repo.commit("break it", BROKEN)
    repo.commit("on main")
    repo.branch("stable", fork)
    before, fix = repo.commit("before"), repo.commit("mend it", "pass")
    repo.commit("after")
    done = ask("stable", "main", "--repo", str(repo.folder), "--format=table")
    assert f"It was fixed in commit {fix[:10]} (mend it). The last bad one is commit {before[:10]}" in done.out


def test_a_merge_that_brings_back_an_old_fault_is_itself_to_blame(repo, ask):
    old = repo.commit("break it", BROKEN)
    mended = repo.commit("mend it", "pass")
    repo.branch("stale", old)
    repo.commit("reword", BROKEN + "  # reworded")
    merge = repo.merge("stale", "-X", "theirs")
    assert ask(mended, "main", "--repo", str(repo.folder)).pair == [mended, merge]


def test_an_unknown_commit_or_repository_gets_one_line(repo, ask):
    repo.git("tag", "release-1")
    for good, place, said in (
        ("release-2", repo.folder, "--good release-2 is no commit of .* The nearest tags are release-1."),
        ("main", repo.folder, "are both commit"),
        ("main", repo.folder / "gone", "there is no such folder"),
    ):
        done = ask(good, "HEAD", "--repo", str(place), package=None)
        assert (done.status, bool(re.search(said, done.err.splitlines()[-1]))) == (2, True)


def test_a_submodule_that_is_gone_is_done_without_and_the_answer_says_so(repo, ask):
    (repo.folder / ".gitmodules").write_text(f'[submodule "docs"]\npath = docs\nurl = {repo.folder}/gone\n')
    (repo.folder / "docs").mkdir()
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{repo.first},docs")
    culprit = repo.commit("break it", BROKEN)
    done = ask(repo.first, "main", "--repo", str(repo.folder))
    assert (done.pair, "without their submodules" in done.json["notes"][1]) == ([repo.first, culprit], True)


def test_a_script_in_the_checkout_gets_each_commit_and_not_the_work_tree(repo, anywhere, tmp_path):
    before, culprit = repo.commit("before"), repo.commit("break it", BROKEN)
    repo.commit("reword", BROKEN + "  # reworded")
    repo.git("config", "uploadpack.allowFilter", "true")
    repo.git("clone", "-q", "--filter=blob:none", repo.folder.as_uri(), anywhere.folder)  # It lacks the old files.
    anywhere.write("repro.py", "import lib, mine\nlib.check()")
    anywhere.write("mine.py", "")

    done = anywhere.bisect("repro.py", "--repo=.", f"--good={repo.first}", "--bad=HEAD", "--python=3.7")

    assert done.pair == [before, culprit]
    again = anywhere.cumatrix(*shlex.split(done.json["reproduce"])[1:], "--format=json")
    assert again.by("suite") == {"good": "pass", "bad": "fail"}
