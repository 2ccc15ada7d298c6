import shlex

import pytest
from playwright.sync_api import expect

from harness.api import reports
from tests.reporting.browsing import chips, search, served
from tests.reporting.made_up import NASTY, environment, mixed_run, result, run_of

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def site(recorded, tmp_path_factory):
    folder = tmp_path_factory.mktemp("a sité")
    reports.report(recorded.folder / "run", format="html", out=folder)
    return folder


def test_filters_live_in_the_url(visit):
    page = visit()
    expect(chips(page)).to_have_count(30)
    page.select_option('[name="outcome"]', "fail")
    page.get_by_text("Filter by version").click()
    page.select_option('[name="axis.torch"]', "1.13.1")
    expect(chips(page)).to_have_text(["FAIL (known) simulated"] * 4)
    expect(chips(visit(page.url.partition("#")[2]))).to_have_count(4)
    page.go_back()
    expect(chips(page)).to_have_count(9)
    page.get_by_role("button", name="Clear").click()
    expect(chips(page)).to_have_count(30)
    expect(visit("suite=gone").locator("#nothing")).to_be_visible()


def test_links_within_the_page_keep_the_filters(visit):
    page = visit("outcome=fail&have-cuda=cu117")
    page.locator('[id="suite=stack"] h2 a').click()
    page.locator(".common a").first.click()
    expect(page.locator(".answer")).to_have_count(1)
    kept = "#outcome=fail&have-cuda=cu117&suite=stack&q="
    assert kept in page.url
    page.get_by_role("link", name="Go to the results").click()
    assert kept in page.url
    chips(page).first.focus()  # A new tab gets the link's own address.
    assert chips(page).first.get_attribute("href").startswith(kept)
    page.select_option('[name="on"]', "simulated")
    expect(chips(page)).to_have_count(7)


def test_search_finds_an_error_as_people_paste_it(visit):
    page = visit()
    for typed, count in {
        "builtins.RuntimeError: rank 0 finds no backend": 7,
        "RuntimeError: rank 13 finds no backend": 7,
        'File "train.py", line 3, in <module> [rank0]: RuntimeError: rank 0 finds no backend': 7,
        "backend torch==1.13.1": 4,
        "backend 1.1": 2,
        "Driver  mismatch": 7,
        "backend 7.7.7": 0,
        "finds no backend with lib 7.7.7": 7,
        "lib 1.1 and CUDA 10.2": 2,
        "not plain": 1,
        "/env/lib/python3.11/site-packages/lib/start.py:12: only the log says: driver mismatch": 7,
    }.items():
        search(page, "")
        search(page, typed)
        expect(chips(page), typed).to_have_count(count)


def test_an_error_with_no_recorded_cause_opens_with_its_versions_and_a_way_out(visit):
    answer = visit("q=finds+no+backend+cu117").locator(".answer")
    expect(answer.locator(".ranges")).to_contain_text("fails on lib 1.1 to 1.3 and 1.5 with cu117")
    expect(answer.locator(".install strong").first).to_have_text("cu117, torch 1.13.1, lib 1.4")


def test_a_publishers_own_cure_is_shown_as_text(visit, recorded, tmp_path):
    fault = f"{{title: Mine, messages: no backend, cause: '{NASTY}', cure: Set `X=1`., scenarios: finds}}"
    (tmp_path / "faults.yaml").write_text(f"faults: {{mine: {fault}}}")
    recorded.cumatrix("report", "run", "--format=html", f"--faults={tmp_path}/faults.yaml", f"--out={tmp_path}/site")
    page = visit("q=rank+5+finds+no+backend", address=(tmp_path / "site").as_uri())
    expect(page.locator(".answer .cure")).to_have_text("Set X=1.")
    expect(page.locator("#faults")).to_contain_text("<script>alert(1)</script>")
    assert page.locator("body b, body script").count() == 0


def test_the_way_out_fits_the_card_and_is_the_nearest_and_then_the_newest(visit, tmp_path):
    kernels = {"cu102": ["sm_70"], "cu113": ["sm_80"], "cu117": ["sm_80"]}
    outcomes = {
        ("cu102", "1.0"): "fail",
        ("cu102", "4.0"): "pass",
        ("cu113", "1.0"): "pass",
        ("cu113", "2.0"): "fail",
        ("cu113", "3.0"): "pass",
        ("cu117", "4.0"): "pass",
    }
    results = []
    for (cuda, lib), outcome in outcomes.items():
        probe = {"architectures": kernels[cuda]}
        results.append(result(outcome, {"cuda": cuda, "lib": lib}, gpus="simulated", environment=cuda, probe=probe))
    settings = {"a": {"s": {"card": "MIG card", "capability": "8.0"}}}
    run = run_of(results, environments=dict.fromkeys(kernels, environment(torch="1.0")), settings=settings)
    reports.report(run, format="html", out=tmp_path)

    page = visit("outcome=fail", address=tmp_path.as_uri())
    for chip, expected in zip(chips(page).all(), ["cu113, lib 1.0", "cu113, lib 3.0"], strict=True):
        chip.click()
        expect(page.locator("dialog .install strong").first).to_contain_text(expected)
        page.keyboard.press("Escape")
    page = visit("have-cuda=cu102", address=tmp_path.as_uri())
    expect(page.locator("#advice")).to_contain_text("has no kernels for one")


def test_a_rerun_says_whether_it_simulates_and_a_skip_claims_no_machine(visit):
    page = visit("suite=stack")
    chips(page).first.click()
    expect(page.locator("dialog .rerun pre")).to_contain_text(["--gpus simulated", "--gpus all"])
    expect(page.locator("dialog .legend")).to_contain_text("No real GPU.")
    page.keyboard.press("Escape")
    page.locator(".suite a.skip").first.click()
    expect(page.locator("dialog .rerun pre")).to_have_count(1)
    expect(page.locator("dialog .rerun pre")).to_contain_text("--gpus all")
    expect(visit("outcome=skip&on=simulated").locator("#nothing")).to_be_visible()


def test_a_slow_or_failed_load_says_so(browser, site):
    with served(site) as address, browser.new_context() as context:
        page = context.new_page()
        held = []
        page.route("**/data.js*", lambda route: held.append(route))
        page.goto(address, wait_until="commit")
        expect(page.locator("#status")).to_contain_text("Loading")
        search(page, "finds no backend")
        page.route("**/parcels/*", lambda route: route.abort())
        held.pop().continue_()
        expect(page.locator("#status")).to_be_hidden()
        expect(page.locator(".answer [role=alert]")).to_contain_text("couldn't be loaded")
        page.unroute("**/parcels/*")
        page.get_by_role("button", name="Try again").click()
        expect(page.locator(".answer .install")).to_be_visible()

        page.route("**/data.js*", lambda route: route.abort())
        page.reload()
        expect(page.locator("#status")).to_contain_text("couldn't be loaded")
        expect(chips(page)).to_have_count(30)


def test_from_an_error_to_its_log_and_to_an_install_line_that_avoids_it(visit, recorded):
    page = visit("q=finds+no+backend&axis.cuda=cu117")
    chips(page).first.click()
    opened = page.get_by_role("dialog")
    expect(opened.locator(".reason")).to_have_text("RuntimeError: rank 0 finds no backend")
    expect(opened.locator(".log")).to_contain_text("only the log says: driver mismatch\nTraceback")
    expect(opened.locator(".install pre").first).to_contain_text("lib==1.4")
    expect(opened).to_contain_text("The library should find the backend.")
    expect(opened.locator(".machine")).to_contain_text("no real GPU; local runtime; Linux")
    opened.locator("summary").last.click()
    expect(opened.get_by_role("row", name="helper 1.0")).to_be_visible()
    expect(visit(page.url.partition("#")[2]).locator("dialog .reason")).to_be_visible()

    _, *rerun = shlex.split(opened.locator(".rerun pre").first.inner_text())
    (again,) = recorded.cumatrix(*rerun, "--format", "json").results
    assert (again["outcome"], again["axes"]) == ("fail", {"cuda": "cu117", "torch": "1.13.1", "lib": "1.1"})


def test_my_cuda_and_torch_give_the_newest_that_passed_on_any_static_host(visit, site):
    with served(site) as address:
        page = visit(address=address)
        advice = page.locator("#advice")
        page.select_option('[name="have-cuda"]', label="10.2")
        expect(advice.locator("strong").first).to_have_text("cu102, torch 1.12.1, lib 1.5")
        page.select_option('[name="have-torch"]', "1.13.1")
        expect(advice).to_contain_text("CUDA 10.2 with torch 1.13.1 wasn't run.")
        page.select_option('[name="have-cuda"]', label="11.7")
        expect(advice.locator("strong").first).to_have_text("cu117, torch 1.13.1, lib 1.4")
        expect(advice).to_contain_text("Passed on simulated GPUs only: finds. Skipped, so untested: trains.")
        linked = advice.locator('a[href^="constraints/"]').evaluate("link => link.href")
        assert page.request.get(linked).text().endswith("helper==1.0\nlib==1.4\ntorch==1.13.1\n")
        page.select_option('[name="for"]', "odd")
        expect(advice).to_contain_text("was run, but not for odd.")


def test_markup_in_a_log_or_a_tests_name_stays_text(visit):
    page = visit("suite=odd&outcome=fail")
    expect(chips(page)).to_have_count(2)
    chips(page).first.click()
    expect(page.locator("dialog .log")).to_contain_text(NASTY)
    page.keyboard.press("Escape")
    chips(page).last.click()
    page.get_by_role("dialog").get_by_role("link").first.click()
    expect(page.locator("dialog code").first).to_have_text(f"test_odd.py::test_word[{NASTY}]")
    assert f"test_odd.py::test_word[{NASTY}]" in shlex.split(page.locator("dialog .rerun pre").first.inner_text())
    assert page.locator("body b, body script").count() == 0


def test_it_works_by_keyboard(visit):
    page = visit("suite=stack")
    expect(chips(page)).to_have_count(24)
    page.get_by_role("button", name="Clear").focus()
    for key in ("Tab", "Tab", "ArrowRight", "ArrowDown", "ArrowLeft", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="Close")).to_be_focused()
    page.keyboard.press("Escape")
    expect(chips(page).nth(2)).to_be_focused()
    expect(page).to_have_url(page.url.partition("#")[0] + "#suite=stack")
    page.keyboard.press("End")
    expect(chips(page).last).to_be_focused()
    page.keyboard.press("Home")
    page.keyboard.press("Tab")
    expect(page.locator("#history :focus")).to_have_count(1)


def test_the_tables_show_without_javascript_and_say_each_outcome_in_words(visit):
    page = visit(java_script_enabled=False)
    words = {"pass simulated", "FAIL (known) simulated", "skip can't be simulated", "unsupported"}
    on_cpus = {f"{word} CPU only" for word in ("FAIL", "ERROR", "1 pass, 1 FAIL, 1 xfail")}
    assert set(chips(page).all_text_contents()) == words | on_cpus
    expect(page.get_by_text("fails on lib 1.1 to 1.3 with cu102 and torch 1.12.1")).to_be_visible()
    expect(page.locator("form")).to_be_hidden()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_fits_a_phone_and_its_text_has_contrast(visit, scheme):
    page = visit("q=rank&have-cuda=cu117", viewport={"width": 360, "height": 700}, color_scheme=scheme)
    expect(page.locator("#advice pre").first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert all(chip.bounding_box()["x"] + chip.bounding_box()["width"] <= 360 for chip in chips(page).all())

    pairs = page.locator("body, .chip, .aside, samp, a").evaluate_all(
        """all => all.map(node => {
            let back = node;
            while (getComputedStyle(back).backgroundColor.startsWith("rgba")) back = back.parentElement;
            return [getComputedStyle(node).color, getComputedStyle(back).backgroundColor].map(c => c.match(/\\d+/g));
        })"""
    )

    def luminance(colour):
        linear = [((int(part) / 255 + 0.055) / 1.055) ** 2.4 for part in colour]
        return sum(weight * part for weight, part in zip((0.2126, 0.7152, 0.0722), linear, strict=True)) + 0.05

    assert (luminance(pairs[0][1]) < 0.5) == (scheme == "dark")
    assert min(max(map(luminance, pair)) / min(map(luminance, pair)) for pair in pairs) >= 4.5


def test_history_shows_when_a_result_changed(visit, tmp_path):
    days = [mixed_run(day, outcome) for day, outcome in enumerate(["pass", "pass", "fail"], 1)]
    reports.report(days, format="html", out=tmp_path / "site")
    page = visit(address=(tmp_path / "site").as_uri())
    expect(page.locator("#history li")).to_contain_text(["2030-01-03 00:00 UTC pass → fail stack / finds"])
    page.locator("#regressions a").click()
    expect(page.locator("dialog .history li")).to_contain_text(
        ["FAIL 2030-01-03 00:00 UTC. No package changed.", "pass 2030-01-01 00:00 UTC to 2030-01-02 00:00 UTC, 2 runs"]
    )
