import shutil
from dataclasses import replace

import numpy as np
import pytest

from foldwise.report import report_page

TASKS = ["binary", "multiclass", "regression"]
CLIPPED = """labels => labels.filter(label => {
    const {left, right} = label.getBoundingClientRect();
    return left < 0 || right > innerWidth || label.scrollWidth > label.clientWidth + 1
        || label.scrollHeight > label.clientHeight + 2;
}).map(label => label.textContent)"""


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("The report was not tested in a browser, because there is no chromium on PATH.")
    api = pytest.importorskip("playwright.sync_api", reason="The report's browser tests need playwright.")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser, models, tmp_path):
    """Open a report. Any console message, error or request for anything but the file fails the test."""
    contexts, troubles = [], []

    def open_report(task, fitted=None, **options):
        path = tmp_path / f"{task}.html"
        report_page(fitted or models[task].fitted).save(path)
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        page.on("console", lambda message: troubles.append(message.text))
        page.on("pageerror", lambda error: troubles.append(error.message))
        page.on("request", lambda request: request.url == path.as_uri() or troubles.append(request.url))
        page.goto(path.as_uri())
        return page

    yield open_report
    for context in contexts:
        context.close()
    assert troubles == []


def shown(page):
    return page.locator(".picture:visible h4").all_inner_texts()


def test_switching_models_redraws(visit, models):
    page, names = visit("binary"), [picture.name for picture in models["binary"].fitted.regions.pictures]
    drawn = set()
    for name in names:
        page.get_by_role("button", name=name, exact=True).click()
        assert shown(page) == [name]
        drawn.add(page.locator(".picture:visible .plot").screenshot())
    assert len(drawn) == len(names) == 3
    page.emulate_media(media="print")
    assert shown(page) == names
    page.emulate_media(media="screen")
    page.get_by_role("button", name="All side by side").click()
    assert shown(page) == names


def test_the_slider_gives_the_counts_and_cost_of_each_threshold(visit, models, markup):
    page, oof = visit("binary", replace(models["binary"].fitted, pooled=None)), models["binary"].oof
    chance, true = oof[f"proba_{markup}"].to_numpy(), (oof["truth"] == markup).to_numpy()

    def figure(name):
        return float(page.locator(f"[data-figure={name}]").inner_text())

    def check(flagged):
        counts = [figure(name) for name in ("hits", "misses", "alarms", "passes")]
        assert counts == [np.sum(one & other) for one in (true, ~true) for other in (flagged, ~flagged)]
        assert figure("cost") == pytest.approx((4 * counts[1] + counts[2]) / len(true), rel=0.01)
        return counts, page.locator(".spot").first.get_attribute("d")

    start = check((oof["prediction"] == markup).to_numpy())
    assert figure("threshold") == 0.2
    slider = page.locator("#threshold")
    slider.fill(str(int(slider.input_value()) + 55))
    moved = check(chance > figure("threshold"))
    assert moved[0] != start[0] and moved[1] != start[1]
    page.get_by_role("button", name="Back to the rule in use").click()
    assert check(chance > 0.2) == start


@pytest.mark.parametrize("task", TASKS)
def test_markup_stays_text_and_the_page_fits_a_phone(visit, markup, task):
    page = visit(task, viewport={"width": 360, "height": 700})
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert markup in page.locator("header").inner_text() and markup in page.title()
    assert markup in page.locator("#regions").inner_text()
    assert page.locator("img, [onerror]").count() == 0 and page.locator("script").count() == 1
    assert page.evaluate("window.ran") is None
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator(".title:visible, .ticks span:visible").evaluate_all(CLIPPED) == []


def test_paper_shows_the_rule_in_use_and_a_table_in_place_of_the_slider(visit):
    page = visit("binary")
    page.locator("#threshold").fill("90")
    assert not page.locator(".on-paper").is_visible()
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert not page.locator("#threshold").is_visible() and page.locator("[data-figure=threshold]").inner_text() == "0.2"
    assert "0.2 in use" in page.locator(".on-paper").inner_text()


def test_dark_mode_is_dark_but_not_on_paper(visit):
    page = visit("regression", color_scheme="dark")

    def brightness():
        return page.evaluate("Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])")

    assert brightness() < 50
    page.emulate_media(media="print")
    assert brightness() == 255


def test_without_scripts_every_picture_and_the_rule_in_use_show(visit):
    page = visit("binary", java_script_enabled=False)
    assert len(shown(page)) == 3 and page.locator("button:visible, input:visible").count() == 0
    assert page.locator("[data-figure=threshold]").inner_text() == "0.2"


def test_the_report_works_in_a_notebooks_frame(visit, models):
    page = visit("binary")
    page.goto("about:blank")
    page.set_content(models["binary"].report()._repr_html_())
    frame = page.frames[1]
    frame.get_by_role("button", name="All side by side").click()
    assert len(shown(frame)) == 3
    frame.get_by_role("link", name="Findings", exact=True).click()
    assert frame.url == "about:srcdoc"
    assert abs(frame.evaluate("document.getElementById('findings').getBoundingClientRect().top")) < 1
    assert frame.evaluate("window.ran") is None
