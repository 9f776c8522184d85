const byId = (id) => document.getElementById(id);
const FRAME_MILLISECONDS = 450;
// Plotly's own bar can also send a chart to a web service, so the buttons are listed.
const CONFIG = {
  responsive: true,
  displaylogo: false,
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
};

async function unpack(id) {
  const text = atob(byId(id).textContent);
  const bytes = new Uint8Array(text.length).map((_, place) => text.charCodeAt(place));
  return text && new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

const [content, library] = await Promise.all([unpack("content"), unpack("library")]);
const { values, panels } = JSON.parse(content);
document.head.append(Object.assign(document.createElement("script"), { textContent: library }));
let opened = null;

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
    chart.on("plotly_click", ({ points }) => openPanel(points[0].customdata, chart));
  }
}

// The headings and tabs that an element lies under. Among several accelerators, one of them names its own.
function namesAround(element) {
  const around = element.parentElement.closest("section, .tabs");
  if (!around) return [];
  return [around.querySelector(":scope > h2, :scope > nav [aria-selected=true]").textContent, ...namesAround(around)];
}

function openPanel(number, origin = document.querySelector("#panel-body [role=tabpanel]")) {
  if (!panels[number]) return;
  const names = origin ? namesAround(origin) : [];
  const [title, subtitle, place] = panels[number];
  const body = byId("panel-body");
  body.querySelectorAll(".chart").forEach((chart) => Plotly.purge(chart));
  byId("panel-title").textContent = title;
  byId("panel-subtitle").textContent = subtitle;
  body.innerHTML = values[place]; // markup from the template, which has escaped all text
  byId("previous").disabled = number === 0;
  byId("next").disabled = number === panels.length - 1;
  setOpened(number);
  byId("panel").focus({ preventScroll: true });
  const tab = [...body.querySelectorAll("[role=tab]")].find((button) => names.includes(button.textContent));
  if (tab) chooseTab(tab);
  else drawCharts(body);
}

function setOpened(number) {
  const rows = (each) => document.querySelectorAll(`tr[data-panel="${each}"]`);
  rows(opened).forEach((row) => row.classList.remove("open"));
  rows(number).forEach((row) => row.classList.add("open"));
  opened = number;
  byId("panel").hidden = number === null;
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
  "tr[data-panel]": (row) => openPanel(+row.dataset.panel, row),
  "[role=tab]": chooseTab,
  "[data-download]": download,
  "#previous": () => openPanel(opened - 1),
  "#next": () => openPanel(opened + 1),
  "#close": () => setOpened(null),
};

document.addEventListener("click", ({ target }) => {
  for (const [selector, act] of Object.entries(ACTIONS)) {
    if (target.closest(selector)) act(target.closest(selector));
  }
});
document.addEventListener("keydown", ({ key, target }) => {
  if (key === "Escape") setOpened(null);
  if (key === "Enter" && target.dataset.panel) target.click();
});
document.querySelectorAll(".stepper").forEach(startStepper);
await drawCharts(document);
document.body.dataset.ready = "";
