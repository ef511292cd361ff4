"""The report in a real browser."""

import csv
import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import pandas as pd
import pytest

import gpuhet
from benchmarks.screens import simulate
from gpuhet.analysis.effects.compare import compare_to_controls
from gpuhet.report.charts.cells import DOTS
from gpuhet.report.drawing import colours
from gpuhet.report.page import write_page
from gpuhet.report.summary import summary
from tests.report.experiments import DOSES, single_doses
from tests.support.panels import AWKWARD_NAMES

# The texts and marks of the charts that reach beyond their chart, or beyond the window.
CUT_OFF = """() => [...document.querySelectorAll("figure svg")].flatMap((plot) => {
  const frame = plot.getBoundingClientRect(), right = Math.min(frame.right, innerWidth);
  return [...plot.querySelectorAll("text, image, .cells")].filter((node) => {
    const box = node.getBoundingClientRect();
    return box.width && (box.left < frame.left - 1.5 || box.right > right + 1.5 ||
      box.top < frame.top - 1.5 || box.bottom > frame.bottom + 1.5);
  }).map((node) => `${plot.ariaLabel}: ${node.textContent}`);
})"""
UNFOLD = """() => {
  document.querySelectorAll("details:not(.tools)").forEach((fold) => { fold.open = true; });
  drawUnfolded();
}"""


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser, tmp_path):
    """Open a report. It may log nothing, raise no dialog, and ask for no other file."""
    page, trouble = browser.new_page(viewport={"width": 1280, "height": 800}), []

    def request(sent):
        if not sent.url.startswith("data:") and not sent.is_navigation_request():
            trouble.append(sent.url)

    page.on("request", request)
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))

    def open_report(results, width=1280, *, unfolded=True):
        write_page(results, tmp_path / "report.html")
        page.set_viewport_size({"width": width, "height": 800})
        page.goto((tmp_path / "report.html").as_uri())
        if unfolded:
            page.evaluate(UNFOLD)
        return page

    yield open_report
    page.close()
    assert trouble == []


def use_every_menu(page):
    """Each entry of each menu must draw something, and something else."""
    faults = page.evaluate("""() => [...document.querySelectorAll("select")].flatMap((menu) => {
      const charts = menu.closest(".view").querySelector(".charts"), seen = new Set();
      const count = Math.min(menu.length, 8);
      for (let index = 0; index < count; index++) {
        menu.selectedIndex = index;
        menu.dispatchEvent(new Event("change", { bubbles: true }));
        if (charts.querySelector("svg") && !/NaN|undefined/.test(
          charts.innerHTML.replace(/data:[^"]*/g, ""))) seen.add(charts.innerHTML);
      }
      return seen.size === count ? [] : menu.parentNode.firstChild.textContent;
    })""")
    assert faults == []


def sections(page):
    return page.locator("section").evaluate_all("(all) => all.map((section) => section.id)")


def save(page, holder, kind):
    for control in holder.locator(".tools summary").all():
        control.click()
    with page.expect_download() as started:
        holder.get_by_role("button", name=f"Save {kind}").click()
    return started.value.suggested_filename, Path(started.value.path())


def test_a_run_of_several_plates_shows_each_and_its_lost_fields(visit, results):
    page = visit(results)
    assert set(sections(page)) == {
        *("answers", "doses", "effects", "classes", "states", "groups", "markers", "panel"),
        *("subpopulations", "quality", "methods"),
    }
    assert page.evaluate(CUT_OFF) == []
    quality = page.inner_text("#quality")
    for words in ("blur: edges", "failed", "plate P1", "plate P2", "Excluded fields", "over 3%"):
        assert words in quality
    assert "Normalisation to the controls" in quality
    use_every_menu(page)


@pytest.mark.parametrize("run", ["results", "screen"])
def test_the_first_screen_says_what_the_terminal_does(visit, request, run):
    page = visit(results := request.getfixturevalue(run), unfolded=False)
    shown = page.locator("#answers .headline, #cautions li")
    *answers, design = summary(results)[1:]
    assert shown.all_text_contents() == answers
    assert design in page.inner_text("header")
    assert page.title() == page.inner_text("h1") != ""
    assert sections(page)[1:3] == ["doses", "quality"]
    assert page.evaluate("document.documentElement.scrollHeight") <= 8 * 800
    assert not page.get_by_text("Gain from one more cluster").count()  # nor is it drawn yet
    assert all(line.bounding_box()["y"] < 780 for line in shown.all())


def test_a_figure_is_saved_as_svg_png_and_csv(visit, screen):
    page = visit(screen)
    page.locator("#doses select").first.select_option("=1+1")
    figure = page.locator("#doses figure").first

    name, path = save(page, figure, "SVG")
    assert name.startswith("gpuhet_1_1_EC50_") and name.endswith(".svg")
    texts = [node.text for node in ElementTree.parse(path).iterfind(".//{*}text")]
    assert {figure.locator("figcaption").inner_text(), "Hill curve", "Dose (µM)"} <= set(texts)

    pixels = cv2.imread(str(save(page, figure, "PNG")[1]))[..., ::-1]
    assert pixels.shape[1] > 1000
    assert (pixels == colours.rgb(colours.BLUE)).all(axis=2).sum() > 1000

    table = pd.read_csv(save(page, figure, "CSV")[1], encoding="utf-8-sig")
    wells = table[table["Shown as"] == "Replicates"].set_index("Name")
    assert sorted(set(wells["Dose (µM)"])) == pytest.approx([0, *DOSES], rel=1e-4)
    effects = screen.effects
    true = effects.in_table_units("signal", effects.summaries["signal"])
    true = pd.Series(true, effects.replicates["name"])[wells.index]
    np.testing.assert_allclose(wells["signal"], true, rtol=1e-4)


def test_names_stay_text_in_the_page_and_in_every_download(visit, results):
    page = visit(results)
    for name in AWKWARD_NAMES:
        assert name in page.locator("#matrix svg text").all_text_contents()
        assert name in page.locator("#groups svg text").all_text_contents()
    for holder in (page.locator("#matrix figure"), page.locator("#panel .table")):
        with save(page, holder, "CSV")[1].open(encoding="utf-8-sig") as file:
            texts = {text for row in csv.reader(file) for text in row}
        assert {*AWKWARD_NAMES[:3], "'=1+1"} <= texts
    name, path = save(page, page.locator("#doses figure").first, "SVG")
    assert name.startswith("gpuhet_script_alert_1_script_")
    assert ElementTree.parse(path).find(".//{*}script") is None

    # Every CSV file of the page, as text, without the time that so many downloads would take.
    fields = page.evaluate("""() => {
      const fields = new Set();
      saveCsv = (rows) => rows.flat().forEach((text) => fields.add(csvField(text)));
      for (const button of document.querySelectorAll("button")) {
        if (button.textContent === "Save CSV") button.click();
      }
      return [...fields];
    }""")
    assert "'=1+1" in fields
    assert not [text for text in fields if text.lstrip('"').startswith(("=", "+", "@"))]


def test_names_stay_text_in_the_store_and_the_tables(results):
    stored = gpuhet.open_results(results.path)
    for name in AWKWARD_NAMES:
        assert name in stored.model.profiles(name).index
        assert f"{name}_nucleus_mean" in gpuhet.read_cells(results.path)
    for path in results.path.glob("*.csv"):
        with path.open(encoding="utf-8-sig") as file:
            assert not [text for row in csv.reader(file) for text in row if text.startswith("=")]


def test_the_heat_map_explains_a_square_and_opens_its_pair(visit, results):
    page = visit(results)
    cells = page.locator("#matrix .cells").first
    cells.click(position={"x": 70, "y": 20})
    source, target = (menu.input_value() for menu in page.locator("#pair select").all())
    assert f"is {results.s3.scores.loc[source, target]:z.2f} ±" in page.inner_text("#pair")
    cells.hover(position={"x": 70, "y": 20})
    assert f"(source): {source}\nPredicted marker (target): {target}" in page.inner_text("#tip")


def test_the_keyboard_alone_reads_picks_enlarges_and_saves(visit, results):
    page = visit(results)

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    page.locator("#matrix svg").focus()
    press("ArrowRight", "ArrowRight", "ArrowDown", "ArrowRight")
    source, target, score = (
        line.split(": ")[1] for line in page.inner_text("#tip").split("\n")[:3]
    )
    assert float(score) == pytest.approx(results.s3.scores.loc[source, target], rel=0.01)
    press("Enter")
    assert [menu.input_value() for menu in page.locator("#pair select").all()] == [source, target]

    page.locator("#plates select").last.focus()
    press("Tab", "ArrowRight")
    assert f"Condition: {results.wells['population'][0]}" in page.inner_text("#tip")
    press("Tab", "Enter", "Tab", "Enter")
    page.locator("dialog svg").hover(position={"x": 200, "y": 40})
    assert "Cells analysed" in page.inner_text("dialog #tip")
    press("Escape", "Enter", "Tab", "Tab", "Enter")
    assert results.wells["population"][0] in page.inner_text("dialog table")
    with page.expect_download() as started:
        press("Escape", "Enter", "Tab", "Tab", "Tab", "Enter")
    assert started.value.suggested_filename == "gpuhet_Cells_analysed_plate_P1.svg"


def test_a_narrow_window_cuts_nothing_off(visit, results):
    page = visit(results, width=400)
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert page.evaluate(CUT_OFF) == []
    advice = page.inner_text("#panel tbody")
    assert all(
        f"{name}\n{row.verdict}" in advice for name, row in results.panel.coverage.iterrows()
    )
    assert page.locator("#doses figure svg").first.evaluate("(p) => p.getScreenCTM().a") > 0.9


def test_a_pdf_has_every_marker_coloured_legends_and_nothing_cut_off(visit, results):
    pdfium = pytest.importorskip("pypdfium2")
    page = visit(results, unfolded=False)
    page.locator("#quality select").nth(1).select_option(label="Fields excluded or failed")
    sheets = list(pdfium.PdfDocument(page.pdf(format="A4")))
    texts = [" ".join(sheet.get_textpage().get_text_range().split()) for sheet in sheets]
    for words in (*(f"{name}: profiles" for name in results.model.markers), "n_subpopulations"):
        assert any(words in text for text in texts)
    assert any("Fields excluded or failed, plate P1" in text for text in texts)  # as was chosen
    assert not any("Save CSV" in text for text in texts)

    # The squares of a legend stand just before their names.
    sheet = next(s for s, text in zip(sheets, texts, strict=True) if "Nucleus outline" in text)
    letters = sheet.get_textpage()
    left, bottom, _, top = letters.get_charbox(letters.search("Nucleus outline").get_next()[0])
    pixels = sheet.render(scale=2, rev_byteorder=True).to_numpy()
    line = pixels[round(2 * sheet.get_height() - bottom - top), round(2 * left) - 24 :][:24, :3]
    assert (np.abs(line - colours.rgb(colours.NUCLEUS_OUTLINE)).max(axis=1) < 8).any()

    for sheet in sheets:
        letters = sheet.get_textpage()
        rights = [letters.get_rect(i)[2] for i in range(letters.count_rects())]
        assert max(rights, default=0) < sheet.get_width() - 30  # the margin is 34 points
    page.set_viewport_size({"width": 703, "height": 800})  # A4, less its margins
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.evaluate(CUT_OFF) == []


def test_a_screen_of_384_treatments_names_each_and_stays_small(visit, screen, tmp_path):
    cells = single_doses({f"compound {n}": n / 384 for n in range(384)}, replicates=1, n_cells=20)
    cells = pd.concat([cells.assign(plate="P0"), single_doses({}, 6, 20).assign(plate="P1")])
    effects = compare_to_controls(
        cells, controls=["DMSO"], replicate=["population", "plate", "well"]
    )
    page = visit(replace(screen, effects=effects))
    assert (tmp_path / "report.html").stat().st_size < 3e6
    view, labelled = page.locator("#effects .view", has_text="Furthest first"), set()
    menu = view.locator("select")
    for index in range(menu.locator("option").count()):
        menu.select_option(index=index)
        labelled |= set(view.locator("svg").first.locator("text").all_text_contents())
    assert labelled >= set(effects.populations.index)
    assert page.evaluate(CUT_OFF) == []


@pytest.mark.parametrize(
    ("n_populations", "markers", "missing"),
    [(1, "AB", {"markers", "groups"}), (3, "AB", {"markers"}), (6, "A", {"markers"})],
)
def test_sections_that_do_not_apply_are_left_out(visit, tmp_path, n_populations, markers, missing):
    cells = gpuhet.simulate_cells(n_populations, 60, markers=dict.fromkeys(markers, "x")).cells
    options = {"n_subpopulations": 3, "progress": False, "report": False}
    page = visit(gpuhet.run(cells[["population", *markers]], out=tmp_path / "out", **options))
    absent = {"doses", "effects", "markers", "groups", "subpopulations"}
    assert absent - set(sections(page)) == missing | {"doses", "effects"}
    use_every_menu(page)


@pytest.mark.parametrize("name", ["v1/images", "v1/table", "v2/images", "v2/table", "v3/images"])
def test_results_of_every_format_are_reported(visit, name):
    page = visit(gpuhet.open_results(Path(__file__).parents[1] / "fixtures" / name))
    assert {"markers", "subpopulations", "groups"} <= set(sections(page))
    use_every_menu(page)


def test_a_link_unfolds_its_section_under_a_menu_that_stays(visit, screen):
    page = visit(screen, unfolded=False)
    assert not page.locator("#paragraphs").is_visible()
    page.locator("nav").get_by_text("Methods").click()
    assert page.locator("nav").bounding_box()["y"] == 0 < page.evaluate("scrollY")
    page.click("#copy")
    assert page.inner_text("#copy") == "Copied"
    assert page.evaluate("getSelection().toString()").startswith("We analysed")
    page.locator("nav").get_by_text("Effects").click()
    page.locator("#finding svg").first.wait_for()


def test_a_row_opens_onto_its_replicates_and_a_tiny_q_is_saved(visit, screen):
    shifts = screen.effects.shifts.assign(q_value=1e-80)
    page = visit(replace(screen, effects=replace(screen.effects, shifts=shifts)))
    page.locator("#effects input").first.fill("=1+1 100")
    page.locator("#effects tbody").first.get_by_role("button", name="=1+1 100").click()
    assert page.inner_text("#finding p").startswith("=1+1 100 raises signal")
    first, *_, last = page.locator("#finding figure").all()
    assert {"3 replicates", "600 cells"} <= set(first.locator("text").all_text_contents())
    saved = pd.read_csv(save(page, first, "CSV")[1], encoding="utf-8-sig").set_index("Name")
    true = screen.effects.replicate_values("signal").query("state == 'all'").set_index("replicate")
    assert set(true["population"][saved.index]) == {"DMSO", "=1+1 100"}
    np.testing.assert_allclose(saved["signal"], true["value"][saved.index], rtol=1e-4)
    assert set(pd.read_csv(save(page, last, "CSV")[1])["q"]) == {1e-80}


def test_a_well_opens_onto_its_cells(visit, results):
    page = visit(results, unfolded=False)
    page.locator("#plates svg").first.focus()
    for key in ("ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    well = results.wells.iloc[1]
    assert f"DNA: P1/{well.well}, {well.population}" in page.text_content("#well svg")
    assert page.locator("#well image").first.is_visible()


def test_any_two_markers_are_drawn_in_the_colours_of_the_states(visit, screen):
    page = visit(replace(screen, s3=None, panel=None))
    for menu, choice in zip(
        page.locator("#dots select").all(), ("other", "mirror", "state"), strict=True
    ):
        menu.select_option(choice)
    saved = pd.read_csv(
        save(page, page.locator("#dots figure").first, "CSV")[1], encoding="utf-8-sig"
    )
    np.testing.assert_allclose(saved["mirror"], screen.pictures.cells["mirror"][:DOTS], rtol=1e-4)
    states = screen.states.assign(screen.pictures.cells[:DOTS])
    assert list(saved["Shown as"]) == [screen.states.names[state] for state in states]
    fill = page.locator("#dots circle").first.get_attribute("fill")
    assert fill == colours.CATEGORIES[states[0]]


def test_a_screen_lists_its_hits_and_maps_its_plates_before_and_after(visit, tmp_path):
    cells = simulate(0, plates=2, features=12, cells=20, hits=20, toxic=0).cells
    options = {"controls": "DMSO", "analyses": "effects", "progress": False, "report": False}
    results = gpuhet.run(cells, out=tmp_path / "out", **options)
    page, ranked = visit(results), results.effects.ranked_populations()
    names = page.locator("#effects tbody").first.locator("td:first-child")
    assert names.all_text_contents() == list(ranked.index[:8])
    page.locator("#effects input").first.fill(ranked.index[-1])
    assert ranked.index[-1] in names.all_text_contents()
    assert "Commonest findings" in page.inner_text("#effects")
    on_first = results.effects.replicates.query("block == 'P1'")["population"]
    assert page.locator("#plates circle").count() == 2 * on_first.map(ranked["hit"]).sum()

    for index, heading in ((0, "Score"), (1, "SD from the controls")):
        page.locator("#plates select").first.select_option(index=index)
        before, after = (
            pd.read_csv(save(page, figure, "CSV")[1]).groupby("Row")[heading].median()
            for figure in page.locator("#plates figure").all()
        )
        assert after.abs().mean() < before.abs().mean()
    assert page.evaluate(CUT_OFF) == []


def test_known_mechanisms_are_said_and_shown_to_look_alike(visit, tmp_path):
    cells = single_doses(
        {f"{kind}{n}": 1 - 2 * (kind == "down") for kind in ("up", "down") for n in range(5)}
    )
    cells["mechanism"] = cells["population"].str.rstrip("01234")
    options = {"controls": "DMSO", "analyses": "effects", "progress": False, "report": False}
    page = visit(gpuhet.run(cells, out=tmp_path / "out", classes="mechanism", **options))
    assert "In 2 of 2 classes, different treatments" in page.inner_text("#answers")
    figure = page.locator("#effects figure", has_text="class by class")
    cosines = pd.read_csv(save(page, figure, "CSV")[1]).iloc[:, -1]
    assert list(cosines) == pytest.approx([1, -1, -1, 1], abs=0.1)
