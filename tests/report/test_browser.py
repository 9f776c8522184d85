"""The pages in Chromium, with a mouse."""

import base64
import re
import shutil
from dataclasses import is_dataclass, replace

import pages
import pytest
import yaml
from playwright.sync_api import expect, sync_playwright

import tilewright
from tilewright.formats.hardware import load_hardware
from tilewright.plan.result import Comparison
from tilewright.report.layers import nest
from tilewright.tpu.timeline import Event
from tilewright.workload import Network, parse_einsum

pytestmark = pytest.mark.extras
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
BAR_ENDS = """chart => [1, 2].map(row => Math.max(
    ...[...chart.querySelectorAll(`.point:nth-child(${row}) path`)].map(x => x.getBBox().x + x.getBBox().width)))"""
OVERPRINTS = """figures => figures.flatMap(figure => {
    const upright = x => !/rotate.30/.test(x.getAttribute("transform"));
    const shown = x => x.textContent && x.style.visibility !== "hidden" && upright(x);
    const labels = [...figure.querySelectorAll(".keys button, .xtick text, .ytick text")].filter(shown);
    const boxes = [...labels, figure.querySelector(".nsewdrag")].map(x => [x, x.getBoundingClientRect()]);
    const meet = (a, b) => a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 2 && b.top < a.bottom - 2;
    return boxes.flatMap(([x, a], n) => boxes.slice(0, n).filter(([, b]) => meet(a, b)).map(([y]) => y.textContent));
})"""
INK_OF_THREE_ROWS = """async picture => {
    const image = await createImageBitmap(new Blob([Uint8Array.from(atob(picture), x => x.charCodeAt(0))]));
    const canvas = new OffscreenCanvas(image.width, image.height).getContext("2d"), height = image.height / 3;
    canvas.drawImage(image, 0, 0);
    const ink = ({ data }) => data.reduce((sum, value) => sum + 255 - value, 0);
    return [0, 1, 2].map(row => ink(canvas.getImageData(0, row * height, image.width, height)));
}"""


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

    def opened(html, framed=False, width=1280):
        page.set_viewport_size({"width": width, "height": 900})
        file.write_text(html, encoding="utf-8")
        page.goto(file.as_uri())
        root = page.frame_locator("iframe") if framed else page
        expect(root.locator("body[data-ready]")).to_be_visible()
        return root

    yield opened
    page.close()
    assert faults == []


def centre(mark):
    box = mark.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def click_mark(chart, selector, number):
    """Plotly lays a cover over its marks, so the mouse goes to a mark's place and waits for the tooltip."""
    mark = chart.locator(selector).nth(number)
    chart.scroll_into_view_if_needed()
    place = centre(mark)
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
    expect(figure(page, "Energy by level").locator(".keys")).to_contain_text("<i>buffer</i>")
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
    expect(figure(page, "Energy by operand").locator(".keys button")).to_have_text(["MACs", "W", "I", "O"])
    figure(page, "Energy by operand").get_by_role("button", name="MACs").click()
    expect(figure(page, "Energy by operand").locator(".trace.bars")).to_have_count(3)


def test_the_last_of_300_layers_opens_from_the_keyboard(show):
    page = show(tilewright.map(pages.network([f"layer{n}" for n in range(1, 301)]), pages.chip()).to_html())
    expect(figure(page, "Stalls").locator(".trace.bars:first-child .point")).to_have_count(300)
    page.locator("tr[data-panel]:visible").last.press("Enter")
    expect(page.locator("#panel-title")).to_have_text("300. layer300")
    expect(page.get_by_label("Next")).to_be_disabled()


def test_a_comparison_charts_time_on_one_scale_and_a_layer_opens_on_all(show):
    results = pages.compared().results
    page = show(pages.compared().to_html())
    left, right = (diagram.bounding_box() for diagram in page.locator(".diagram").all())
    assert (left["y"], left["x"] + left["width"] < right["x"]) == (right["y"], True)
    ends = figure(page, "Time by accelerator").locator(".chart").evaluate(BAR_ENDS)
    assert ends[0] / ends[1] == pytest.approx(results[0].seconds / results[1].seconds, rel=0.05)
    for name in ("Stalls", "Energy by level"):
        charts = page.get_by_role("figure", name=name, exact=True).locator(".chart")
        first, second = charts.evaluate_all("charts => charts.map(x => x.layout.yaxis.range)")
        assert first == second
    page.locator("tr[data-panel]").nth(1).click()
    nests = page.locator("#panel section:has(> h2:text-is('Loop nest')) pre:visible").all_text_contents()
    assert nests == [nest(x.layers[1], x.hardware) for x in results]


def test_results_with_other_layers_open_their_own(show):
    first = pages.mapped()
    layers = [
        parse_einsum(x, {"m": 512, "k": 4, "c": 4}, x[0]) for x in ("A[m,k]+=X[m,c]*U[c,k]", "B[m,c]+=A[m,k]*V[k,c]")
    ]
    second = tilewright.map(Network("two", tuple(layers)), pages.chip() | {"name": "other"})
    page = show(Comparison((first, second)).to_html())
    click_mark(page.get_by_role("figure", name="Stalls").nth(1), ".trace.bars:first-child .point", 1)
    expect(page.locator("#panel-title")).to_have_text("2. B")


def test_a_colour_means_one_memory_in_all_charts(show):
    page = show(pages.compared().to_html())
    keys = page.get_by_role("figure", name="Energy by level", exact=True).locator(".keys button")
    pairs = set(map(tuple, keys.evaluate_all("keys => keys.map(x => [x.textContent, x.getAttribute('style')])")))
    assert len(pairs) == len(dict(pairs)) == len({colour for _, colour in pairs}) > 6


def test_five_accelerators_fit_the_totals(show):
    chips = [pages.chip() | {"name": f"accelerator number {number}"} for number in range(5)]
    page = show(tilewright.map(pages.network(), chips).to_html())
    assert page.locator(".scroll").first.evaluate(
        "x => [x.scrollWidth - x.clientWidth, x.querySelectorAll('th').length]"
    ) == [0, 6]


def test_the_chosen_layer_is_open_and_the_panel_keeps_the_keyboard(show):
    page = show(tilewright.map(pages.network([f"layer{n}" for n in range(1, 41)]), pages.chip(), layer=30).to_html())
    body = page.locator("#panel-body")
    expect(page.locator("#panel-title")).to_have_text("30. layer30")
    page.keyboard.press("End")
    page.wait_for_function("() => document.getElementById('panel-body').scrollTop > 100")
    assert page.evaluate("scrollY") == 0
    for key in ["Tab"] * 12 + ["Shift+Tab"] * 12:
        page.keyboard.press(key)
        assert page.evaluate("document.activeElement.closest('#panel') !== null")
    page.get_by_label("Next").click()
    assert body.evaluate("x => x.scrollTop") == 0
    page.keyboard.press("Escape")
    expect(page.locator("tr[data-panel='29']").first).to_be_focused()


def test_a_double_click_on_a_bar_resets_the_zoom_and_opens_nothing(show):
    page = show(pages.mapped().to_html())
    chart, span = figure(page, "Energy by level").locator(".chart"), "x => x.layout.xaxis.range"
    whole = chart.evaluate(span)
    chart.evaluate("x => Plotly.relayout(x, {'xaxis.range': [1.5, 2.5]})")
    page.mouse.move(*(place := centre(chart.locator(".trace.bars:last-child .point").nth(1))))
    expect(chart.locator(".hovertext")).to_be_visible()
    page.mouse.dblclick(*place, delay=20)
    page.wait_for_timeout(1000)
    assert (chart.evaluate(span), page.locator("#panel").is_visible()) == (pytest.approx(whole), False)


def test_tables_sort_by_value_and_filter_with_the_names_in_sight(show):
    sizes = [3, 900, 40, 20_000, 7, 100, 5000, 1, 64]
    layers = [parse_einsum(f"Y{m}[m,k] += X{m}[m,c] * W{m}[c,k]", {"m": m, "k": 8, "c": 4}, f"m{m}") for m in sizes]
    page = show(tilewright.map(Network("net", tuple(layers)), pages.chip()).to_html())
    names = page.locator("tr[data-panel]:visible td:nth-child(2)")
    for way in (False, True):
        page.get_by_role("button", name=re.compile("^Energy( ▲)?$")).click()
        assert names.all_text_contents() == [f"m{m}" for m in sorted(sizes, reverse=way)]
    page.get_by_role("searchbox").fill("M900")
    expect(names).to_have_text(["m900"])
    page.set_viewport_size({"width": 400, "height": 800})
    assert (
        names.evaluate("x => { x.closest('.scroll').scrollLeft = 999; return x.closest('.scroll').scrollLeft }") > 100
    )
    assert names.bounding_box()["x"] >= 0


@pytest.mark.parametrize("result", [pages.compared, pages.explored, pages.simulated])
def test_at_400_pixels_nothing_is_printed_over_anything(show, result):
    page = show(result().to_html(), width=400)
    assert page.evaluate("document.documentElement.scrollWidth") == 400
    assert page.locator("figure:visible").evaluate_all(OVERPRINTS) == []


def test_the_dark_theme_has_light_text_also_in_charts(show):
    page = show(pages.mapped().to_html())
    page.emulate_media(color_scheme="dark")
    looks = (("section", "backgroundColor"), ("td", "color"), (".xtick text", "fill"))
    colours = (page.locator(x).first.evaluate(f"x => getComputedStyle(x).{name}") for x, name in looks)
    assert [int(re.search(r"\d+", colour)[0]) > 128 for colour in colours] == [False, True, True]


def test_printing_clips_no_table(show):
    page = show(
        tilewright.map(pages.network([f"a/long/name/of/a/layer/{n}" for n in range(60)]), pages.chip()).to_html(),
        width=700,
    )
    page.emulate_media(media="print")
    boxes = page.locator(".scroll:visible").all()
    sizes = [(box.locator("table").bounding_box(), box.bounding_box()) for box in boxes]
    assert all(table[side] <= box[side] for table, box in sizes for side in ("height", "width"))
    assert max(table["height"] for table, _ in sizes) > 600


def test_a_click_in_the_ring_opens_the_chosen_design_under_a_name_of_its_own(show):
    result = pages.explored()
    twin = replace(result.chosen) if is_dataclass(result.chosen) else result.chosen._replace()
    other = next(point for point in result.pareto if point is not result.chosen)
    page = show(replace(result, pareto=(other, result.chosen, twin)).to_html())
    click_mark(figure(page, "Energy and cycles"), ".trace.scatter:last-child .point", 0)
    expect(page.locator("#panel-title")).to_contain_text("Row 2")
    expect(page.locator("#panel [data-download]")).to_have_text("Save design-row-2.yaml")


def test_a_front_of_one_design_has_axes_of_its_own_size(show):
    result = pages.explored()
    page = show(replace(result, pareto=(result.chosen,)).to_html())
    energies = figure(page, "Energy and cycles").locator(".chart").evaluate("x => x.layout.yaxis.range")
    assert energies == pytest.approx([0, 2e-12 * result.chosen.energy_pj], rel=1e-6, abs=0)


def test_a_click_on_the_front_gives_the_designs_file(show):
    front = pages.explored().pareto
    slowest = max(range(len(front)), key=lambda row: (front[row].cycles, front[row].energy_pj))
    page = show(pages.explored().to_html())
    click_mark(figure(page, "Energy and cycles"), ".trace.scatter:first-child .point", slowest)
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


@pytest.mark.parametrize("width", [400, 1280])
def test_a_timeline_inks_as_much_as_a_unit_works_and_marks_the_stalls(show, monkeypatch, width):
    events = [Event("matrix", start, start + 4, 0, 1) for start in range(0, 400_000, 100)]
    events += [Event("weights", 0, 400_000, 0, 1)]
    monkeypatch.setattr(type(pages.simulated()), "timeline", property(lambda _: tuple(events)))
    page = show(pages.simulated().to_html(), width=width)
    chart = figure(page, "Timeline")
    expect(chart.locator(".keys")).to_contain_text("Stall: weight fetch")
    picture = base64.b64encode(page.screenshot(clip=chart.locator(".nsewdrag").bounding_box())).decode()
    weights, matrix, stalls = page.evaluate(INK_OF_THREE_ROWS, picture)
    assert (matrix / weights < 0.1, stalls / weights > 0.8) == (True, True)
    assert "=1+1" in click_mark(chart, "image", 0)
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
