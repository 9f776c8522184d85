const byId = (id) => document.getElementById(id);
const FRAME_MILLISECONDS = 450;
const DOUBLE_CLICK_MILLISECONDS = 300;
// Plotly's own bar can also send a chart to a web service, so the buttons are listed.
const CONFIG = {
  responsive: true,
  displaylogo: false,
  doubleClick: "reset",
  doubleClickDelay: DOUBLE_CLICK_MILLISECONDS,
  showTips: false,
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
};

async function unpack(id) {
  const text = atob(byId(id).textContent);
  const bytes = new Uint8Array(text.length).map((_, place) => text.charCodeAt(place));
  return text && new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

const [content, library] = await Promise.all([unpack("content"), unpack("library")]);
const { values, panels, first } = JSON.parse(content);
document.head.append(Object.assign(document.createElement("script"), { textContent: library }));
const panel = byId("panel");
let opened = null;
let opener = null;

// A chart can only be measured while it shows, so those behind a tab wait for it.
async function drawCharts(root) {
  for (const chart of root.querySelectorAll(".chart")) {
    if (!chart.offsetWidth) continue;
    if (chart.data) {
      Plotly.Plots.resize(chart);
      continue;
    }
    const { data, layout } = structuredClone(values[chart.dataset.value]);
    await Plotly.newPlot(chart, data, layout, CONFIG);
    listen(chart);
  }
}

// A click waits until it cannot be the first half of a double click, which resets the zoom.
function listen(chart) {
  let timer = null;
  chart.on("plotly_click", ({ points, event }) => {
    const number = ringAround(chart, event) ?? points[0].customdata;
    clearTimeout(timer);
    timer = setTimeout(openPanel, DOUBLE_CLICK_MILLISECONDS + 50, panelOf(chart, number), chart);
  });
  chart.on("plotly_doubleclick", () => setTimeout(() => clearTimeout(timer)));
  chart.on("plotly_afterplot", () => thinLabels(chart));
  thinLabels(chart);
}

function ringAround(chart, { clientX, clientY }) {
  const ring = chart.data.find((trace) => trace.meta === "ring");
  const box = ring && chart.querySelector(".scatter:last-child .point")?.getBoundingClientRect();
  const distance = box && Math.hypot(clientX - box.x - box.width / 2, clientY - box.y - box.height / 2);
  return box && distance <= box.width / 2 + 1 ? ring.customdata[0] : null;
}

// Plotly prints every tick that it is given, also over its neighbour. Slanted ones pass each other.
function thinLabels(chart) {
  for (const axis of ["x", "y"]) {
    let last = null;
    for (const label of chart.querySelectorAll(`.${axis}tick text:not([transform*="rotate(30"])`)) {
      const box = label.getBoundingClientRect();
      const covers = last && box.left < last.right + 2 && last.left < box.right && box.top < last.bottom && last.top < box.bottom;
      label.style.visibility = covers ? "hidden" : "";
      if (!covers) last = box;
    }
  }
}

function toggleTrace(button) {
  const visible = button.ariaPressed === "false";
  button.ariaPressed = visible;
  Plotly.restyle(button.parentElement.nextElementSibling, { visible }, +button.dataset.trace);
}

function panelOf(element, number = +element.dataset.panel) {
  const renumbered = element.closest("[data-panels]");
  return renumbered ? values[renumbered.dataset.panels][number] : number;
}

function openPanel(number, origin = null) {
  if (!panels[number]) return;
  const [title, subtitle, place, own] = panels[number];
  const body = byId("panel-body");
  body.querySelectorAll(".chart").forEach((chart) => Plotly.purge(chart));
  byId("panel-title").textContent = title;
  byId("panel-subtitle").textContent = subtitle;
  body.innerHTML = own + values[place]; // markup from the template, which has escaped all text
  byId("previous").disabled = number === 0;
  byId("next").disabled = number === panels.length - 1;
  setOpened(number);
  if (!panel.open) {
    opener = origin;
    panel.showModal();
  }
  body.scrollTop = 0;
  if (origin || !document.activeElement.matches("#panel button:enabled")) body.focus();
  drawCharts(body);
}

function setOpened(number) {
  for (const row of document.querySelectorAll("tr[data-panel]")) row.classList.toggle("open", panelOf(row) === number);
  opened = number;
}

// A dialog would let Tab go on to the browser's own controls.
function keepFocusInPanel(event) {
  const stops = [...panel.querySelectorAll("button:enabled, [tabindex='0']")].filter((each) => each.offsetWidth);
  const [last, next] = event.shiftKey ? [stops[0], stops.at(-1)] : [stops.at(-1), stops[0]];
  if (event.target !== last) return;
  event.preventDefault();
  next.focus();
}

// The value of a cell such as 1,024 or 3.2 µJ or 16 KiB. NaN for a name.
function amount(text) {
  const [, digits, prefix, binary] = text.replaceAll(",", "").match(/^(-?[\d.]+(?:e[-+]?\d+)?)(?: ([fpnµmkKMGTP])(i)?| |%|×|$)/) ?? [];
  return digits * (binary ? 1024 : 1000) ** (prefix ? "fpnµm kMGTP".indexOf(prefix.replace("K", "k")) - 5 : 0);
}

function sortRows(button) {
  const heading = button.parentElement;
  const body = heading.closest("table").tBodies[0];
  const way = heading.ariaSort === "ascending" ? -1 : 1;
  const keyed = [...body.rows].map((row) => ({ row, text: row.cells[heading.cellIndex].textContent }));
  const byAmount = heading.matches(".r");
  const compare = (a, b) => (byAmount && (amount(a) || 0) - (amount(b) || 0)) || a.localeCompare(b, "en", { numeric: true });
  body.append(...keyed.sort((a, b) => way * compare(a.text, b.text)).map(({ row }) => row));
  for (const other of heading.parentElement.children) other.ariaSort = null;
  heading.ariaSort = way > 0 ? "ascending" : "descending";
}

function filterRows({ value, nextElementSibling: table }) {
  const has = (cell) => cell.textContent.toLowerCase().includes(value.toLowerCase());
  for (const row of table.querySelectorAll("tbody tr")) row.hidden = ![...row.cells].some(has);
}

function chooseTab(button) {
  const [bar, ...pages] = button.closest(".tabs").children;
  [...bar.children].forEach((other, place) => {
    other.setAttribute("aria-selected", other === button);
    pages[place].hidden = other !== button;
  });
  drawCharts(bar.parentElement);
}

function download(button) {
  const href = URL.createObjectURL(new Blob([button.nextElementSibling.textContent]));
  Object.assign(document.createElement("a"), { href, download: button.dataset.download }).click();
}

function startStepper(stepper) {
  const frames = values[stepper.dataset.value];
  const [slider, caption, grid, play] = ["input", "output", ".cells", "[data-play]"].map((x) => stepper.querySelector(x));
  const cell = ([textContent, busy]) =>
    Object.assign(document.createElement("div"), { textContent, className: busy ? "busy" : "" });
  let timer = null;

  function step(by) {
    slider.stepUp(by);
    const { title, cells } = frames[slider.value];
    caption.textContent = title;
    grid.style.gridTemplateColumns = `repeat(${cells[0].length}, 1fr)`;
    grid.replaceChildren(...cells.flat().map(cell));
    if (slider.value === slider.max) setPlaying(false);
  }

  function setPlaying(playing) {
    clearInterval(timer);
    timer = playing ? setInterval(step, FRAME_MILLISECONDS, 1) : null;
    play.textContent = playing ? "Pause" : "Play";
    if (playing && slider.value === slider.max) slider.value = 0;
  }

  slider.oninput = () => step(0);
  play.onclick = () => setPlaying(timer === null);
  stepper.querySelectorAll("[data-step]").forEach((button) => (button.onclick = () => step(+button.dataset.step)));
  step(0);
}

const ACTIONS = {
  "tr[data-panel]": (row) => openPanel(panelOf(row), row),
  "[role=tab]": chooseTab,
  "[data-download]": download,
  "#previous": () => openPanel(opened - 1),
  "#next": () => openPanel(opened + 1),
  "#close": () => panel.close(),
  "[data-trace]": toggleTrace,
  "[data-sort]": sortRows,
};

document.addEventListener("click", ({ target }) => {
  if (target === panel) panel.close(); // its backdrop
  for (const [selector, act] of Object.entries(ACTIONS)) {
    if (target.closest(selector)) act(target.closest(selector));
  }
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Tab" && panel.open) keepFocusInPanel(event);
  if (event.key === "Enter" && event.target.dataset.panel) event.target.click();
});
document.addEventListener("input", ({ target }) => target.type === "search" && filterRows(target));
panel.addEventListener("close", () => {
  setOpened(null);
  opener?.focus({ preventScroll: true });
});
document.querySelectorAll(".stepper").forEach(startStepper);
await drawCharts(document);
openPanel(first, document.querySelector(`tr[data-panel="${first}"]`));
document.body.dataset.ready = "";
