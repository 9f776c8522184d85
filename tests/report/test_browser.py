"""The pages in Chromium, with a mouse."""

import shutil
from dataclasses import replace

import pages
import pytest
import yaml
from playwright.sync_api import expect, sync_playwright

import tilewright
from tilewright.formats.hardware import load_hardware
from tilewright.report.html import simulate as simulate_page
from tilewright.report.layers import nest

pytestmark = pytest.mark.extras
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium")
    assert path, "Install Chromium and put it on PATH."
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page. The test fails if the page asks for any other file, opens a dialog or reports an error."""
    file, page, faults = tmp_path / "page.html", browser.new_page(viewport={"width": 1280, "height": 900}), []
    page.on("request", lambda x: x.url.startswith((file.as_uri(), "data:", "blob:")) or faults.append(x.url))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("pageerror", faults.append)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))

    def opened(html, framed=False):
        file.write_text(html, encoding="utf-8")
        page.goto(file.as_uri())
        root = page.frame_locator("iframe") if framed else page
        expect(root.locator("body[data-ready]")).to_be_visible()
        return root

    yield opened
    page.close()
    assert faults == []


def click_mark(chart, selector, number):
    """Plotly lays a cover over its marks, so the mouse goes to a mark's place and waits for the tooltip."""
    mark = chart.locator(selector).nth(number)
    chart.scroll_into_view_if_needed()
    box = mark.bounding_box()
    place = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    chart.page.mouse.move(*place)
    expect(chart.locator(".hovertext")).to_be_visible()
    tip = chart.locator(".hovertext").text_content()
    chart.page.mouse.click(*place)
    return tip


def figure(page, name):
    return page.get_by_role("figure", name=name, exact=True).first


def downloaded(page, button):
    with page.expect_download() as download:
        button.click()
    return download.value.path().read_text(encoding="utf-8")


def test_a_click_on_a_bar_opens_its_layer_and_names_stay_text(show):
    result = pages.mapped()
    page = show(result.to_html())
    expect(page.locator("h1")).to_have_text(f"{pages.SCRIPT} on chip")
    expect(figure(page, "Energy by level").locator(".legend")).to_contain_text("<i>buffer</i>")
    assert pages.IMAGE in click_mark(figure(page, "Energy by level"), ".trace.bars:last-child .point", 2)
    panel = page.locator("#panel")
    expect(page.locator("#panel-title")).to_have_text(f"3. {pages.IMAGE}")
    assert panel.locator("pre").first.text_content() == nest(result.layers[2], result.hardware)
    expect(panel).to_contain_text("Turnaround cycles")
    expect(figure(panel, "Memory fill").locator(".point").first).to_be_attached()
    page.get_by_label("Previous").click()
    expect(page.locator("#panel-title")).to_have_text("2. =1+1")
    page.keyboard.press("Escape")
    expect(panel).to_be_hidden()
    page.get_by_role("tab", name="By operand").click()
    expect(figure(page, "Energy by operand").locator(".legendtext")).to_have_text(["MACs", "W", "I", "O"])


def test_the_last_of_300_layers_opens_from_the_keyboard(show):
    page = show(tilewright.map(pages.network([f"layer{n}" for n in range(1, 301)]), pages.chip()).to_html())
    expect(figure(page, "Stalls").locator(".trace.bars:first-child .point")).to_have_count(300)
    page.locator("tr[data-panel]:visible").last.press("Enter")
    expect(page.locator("#panel-title")).to_have_text("300. layer300")
    expect(page.get_by_label("Next")).to_be_disabled()


def test_accelerators_stand_side_by_side(show):
    eyeriss = pages.compared().results[1]
    page = show(pages.compared().to_html())
    left, right = (diagram.bounding_box() for diagram in page.locator(".diagram").all())
    assert (left["y"], left["x"] + left["width"] < right["x"]) == (right["y"], True)
    page.locator("tr[data-panel]").first.click()
    page.locator("#panel").get_by_role("tab", name="eyeriss").click()
    assert page.locator("#panel pre:visible").first.text_content() == nest(eyeriss.layers[0], eyeriss.hardware)


def test_a_layer_opens_and_stays_on_the_accelerator_that_was_clicked(show):
    eyeriss = pages.compared().results[1]
    page = show(pages.compared().to_html())
    click_mark(page.get_by_role("figure", name="Energy by level", exact=True).nth(1), ".bars:last-child .point", 1)
    assert page.locator("#panel pre:visible").first.text_content() == nest(eyeriss.layers[1], eyeriss.hardware)
    page.get_by_label("Next").click()
    assert page.locator("#panel pre:visible").first.text_content() == nest(eyeriss.layers[2], eyeriss.hardware)


def test_a_front_of_one_design_has_axes_of_its_own_size(show):
    result = pages.explored()
    page = show(replace(result, pareto=(result.chosen,)).to_html())
    energies = figure(page, "Energy and cycles").evaluate("chart => chart.layout.yaxis.range")
    assert energies == pytest.approx([0, 2e-12 * result.chosen.energy_pj], rel=1e-6, abs=0)


def test_a_click_on_the_front_gives_the_designs_file(show):
    front = pages.explored().pareto
    slowest = max(range(len(front)), key=lambda row: (front[row].cycles, front[row].energy_pj))
    page = show(pages.explored().to_html())
    click_mark(figure(page, "Energy and cycles"), ".trace.scatter:nth-child(2) .point", slowest)
    expect(page.locator("#panel-title")).to_have_text(f"Row {slowest + 1}: {front[slowest].hardware.name}")
    text = downloaded(page, page.locator("#panel [data-download]"))
    assert load_hardware(yaml.safe_load(text)) == front[slowest].hardware


def test_the_array_steps_as_a_wave_and_plays_to_the_end(show):
    page = show(pages.simulated().to_html())
    busy = []
    for _ in range(7):
        page.get_by_role("button", name="Step").click()
        busy.append(page.locator(".cells .busy").count())
    assert busy == [0, 0, 0, 1, 3, 6, 10]
    page.get_by_role("button", name="Back").click()
    expect(page.locator("output")).to_have_text("Cycle 6")
    last = page.get_by_label("Cycle", exact=True).get_attribute("max")
    page.get_by_label("Cycle", exact=True).fill(str(int(last) - 2))
    page.get_by_role("button", name="Play").click()
    expect(page.locator("output")).to_have_text(f"Cycle {last}")
    expect(page.get_by_role("button", name="Play")).to_be_visible()


@pytest.mark.parametrize("long", [False, True])
def test_a_click_on_the_timeline_opens_a_layer(show, long):
    result = pages.simulated()
    events = tuple(event for event in result.timeline if event.layer == 1)
    copies = simulate_page.RUN_DETAIL if long else 1
    page = show(replace(result, timeline=events * copies).to_html())
    longest = max(range(len(events)), key=lambda number: events[number].end - events[number].start)
    assert "=1+1" in click_mark(figure(page, "Timeline"), *(("image", 0) if long else (".point", longest)))
    expect(page.locator("#panel-title")).to_have_text("2. =1+1")
    expect(page.locator("#panel pre")).to_contain_text("parallel for")


def test_the_kernels_steps_ranking_and_source(show):
    result = pages.tensorized()
    page = show(result.to_html())
    page.get_by_role("tab", name=result.steps[-1].step).click()
    assert page.locator(".tabs pre:visible").all_text_contents() == [str(step) for step in result.steps[-2:]]
    assert downloaded(page, page.get_by_role("button", name="Save kernel.py")) == result.source
    page.locator("tr[data-panel]").nth(4).click()
    expect(page.locator("#panel-title")).to_have_text(f"5. {result.ranked[4].config}")


def test_the_notebooks_frame_draws_and_takes_clicks(show):
    frame = show(f'<meta charset="utf-8">{pages.mapped()._repr_html_()}', framed=True)
    expect(figure(frame, "Stalls").locator(".trace.bars:first-child .point")).to_have_count(3)
    frame.locator("tr[data-panel]").nth(1).click()
    expect(frame.locator("#panel-title")).to_have_text("2. =1+1")
