"""The report in a real browser."""

import csv
import shutil

import pytest

import gpuhet
from tests.support.panels import AWKWARD_NAMES


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    """Open a report. It may log nothing, raise no dialog, and ask for no other file."""
    page, trouble = browser.new_page(), []

    def request(sent):
        if not sent.url.startswith("data:") and not sent.is_navigation_request():
            trouble.append(sent.url)

    page.on("request", request)
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))

    def open_report(results):
        page.goto((results.path / "report.html").as_uri())
        return page

    yield open_report
    page.close()
    assert trouble == []


def use_every_menu(page):
    for view in page.locator(".view").all():
        for menu in view.locator("select").all():
            seen = set()
            for index in range(count := menu.locator("option").count()):
                menu.select_option(index=index)
                seen.add(view.locator(".charts").inner_html())
            assert len(seen) == count
        assert view.locator("svg, img").count()
        assert "NaN" not in view.locator(".charts").inner_text()


def test_every_section_is_there_and_its_menus_work(visit, results):
    page = visit(results)
    sections = {section.get_attribute("id") for section in page.locator("section").all()}
    assert sections >= {"answers", "markers", "subpopulations", "groups", "quality", "methods"}
    use_every_menu(page)
    for words in ("blur: edges", "failed", "Normalisation to the controls", "Steininger", "Han J"):
        assert words in page.inner_text("main")


def test_the_heat_map_explains_a_square_and_opens_its_pair(visit, results):
    page = visit(results)
    page.locator("#matrix svg image").first.click(position={"x": 70, "y": 20})
    source, target = (menu.input_value() for menu in page.locator("#pair select").all())
    assert f"S3 {results.s3.scores.loc[source, target]:z.2f}" in page.inner_text("#pair")
    page.locator("#matrix svg image").first.hover(position={"x": 70, "y": 20})
    assert page.inner_text("#tip").startswith(f"{source}, {target}\nS3 score")


def test_names_stay_text_in_the_page_the_store_and_the_tables(visit, results):
    page, stored = visit(results), gpuhet.open_results(results.path)
    for name in AWKWARD_NAMES:
        assert name in page.locator("#matrix svg text").all_text_contents()
        assert name in page.locator("#groups svg text").all_text_contents()
        assert name in stored.model.profiles(name).index
        assert f"{name}_nucleus_mean" in gpuhet.read_cells(results.path)
    for path in results.path.glob("*.csv"):
        with path.open(encoding="utf-8-sig") as file:
            assert not [text for row in csv.reader(file) for text in row if text.startswith("=")]


@pytest.mark.parametrize(
    ("n_populations", "markers", "missing"),
    [
        (1, "AB", {"markers", "groups"}),
        (3, "AB", {"markers"}),
        (6, "A", {"markers"}),
        (450, "AB", set()),
    ],
)
def test_sections_that_do_not_apply_are_left_out(visit, tmp_path, n_populations, markers, missing):
    cells = gpuhet.simulate_cells(n_populations, 60, markers=dict.fromkeys(markers, "x")).cells
    cells[["population", *markers]].to_parquet(tmp_path / "cells.parquet")
    results = gpuhet.run(tmp_path / "cells.parquet", out=tmp_path / "out", n_subpopulations=3)
    page = visit(results)
    sections = {section.get_attribute("id") for section in page.locator("section").all()}
    assert {"markers", "groups", "subpopulations", "quality"} - sections == missing | {"quality"}
    assert (results.path / "report.html").stat().st_size < 15e6
    use_every_menu(page)
