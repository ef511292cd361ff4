// Fills the placeholders that drawing/embedding.py left, with their menus and buttons.

const PARTS = JSON.parse(document.getElementById("parts").textContent);
const DIALOG = document.querySelector("dialog");
const MAX_LISTED = 2000;  // rows of a chart's table; its CSV file has all
const MAX_PRINTED = 64;  // entries of one menu
const PAPER = 700;  // pixels across a printed page

function decode(node) {
  if (node === null || typeof node !== "object") return node;
  if (Array.isArray(node)) return node.map(decode);
  if ("part" in node) return decode(PARTS[node.part]);
  if ("floats" in node) {
    const letters = atob(node.floats), bytes = new Uint8Array(letters.length);
    for (let i = 0; i < bytes.length; i++) bytes[i] = letters.charCodeAt(i);
    return Object.assign(new Float32Array(bytes.buffer), { shape: node.shape });
  }
  return Object.fromEntries(Object.entries(node).map(([name, value]) => [name, decode(value)]));
}

function openDialog(title) {
  DIALOG.querySelector("h3").textContent = title;
  const body = DIALOG.querySelector(".body");
  body.replaceChildren();
  DIALOG.showModal();
  return body;
}

function enlarge(item) {
  const body = openDialog(item.title), room = Math.max(0.86 * innerWidth, 700);
  if (item.kind === "Gallery") return drawGallery(body, { ...item, width: 3 * item.width }, room);
  const plot = drawChart(body, item), { width } = plot.viewBox.baseVal;
  plot.style.width = `${Math.max(width, Math.min(2 * width, room))}px`;
}

function tabulate(title, numbers) {
  const body = openDialog(title), table = html(body, "table");
  rowsOf(numbers, 4, MAX_LISTED).forEach((row, i) => {
    const line = html(table, "tr");
    for (const text of row) html(line, i ? "td" : "th", text);
  });
  if (numbers.count > MAX_LISTED) html(body, "p", `The CSV file has all ${numbers.count} rows.`);
}

function draw(parent, item, room) {
  if (typeof item === "string") return html(parent, "p", item);
  const figure = html(parent, "figure"), chart = item.kind === "Chart" && fitted(item, room);
  html(figure, "figcaption", item.title);
  const plot = chart ? drawChart(figure, chart) : drawGallery(figure, item, room - 2);
  const tools = html(figure, "div", "", "tools"), numbers = chart && readNumbers(chart);
  figure.style.width = `${plot.viewBox.baseVal.width}px`;
  button(tools, "Enlarge", () => enlarge(item));
  if (numbers) button(tools, "Numbers", () => tabulate(item.title, numbers));
  button(tools, "SVG", () => saveSvg(plot, item.title));
  button(tools, "PNG", () => savePng(plot, item.title));
  if (numbers) button(tools, "CSV", () => saveCsv(rowsOf(numbers, 6), item.title));
  for (const tool of tools.children) tool.ariaLabel = `${tool.textContent}: ${item.title}`;
  if (numbers.place) explain(plot, numbers);
}

function setUp(view) {
  const { labels, choices, printed } = PARTS[view.dataset.part];
  const controls = html(view, "div", "", "menus");
  const menus = labels.map((label) => html(html(controls, "label", label), "select"));
  const charts = html(view, "div", "", "charts");
  const chosen = () => menus.map((menu) => menu.value);

  // The charts of the choice with the given names. Where a name is not on offer, the first is taken.
  function find(wanted, visit = () => {}) {
    return decode(labels.reduce((level, _, depth) => {
      const index = Math.max(level.findIndex(([name]) => name === wanted[depth]), 0);
      visit(menus[depth], level, index);
      return level[index][1];
    }, choices));
  }
  function show(wanted = chosen()) {
    const items = find(wanted, (menu, level, index) => {
      menu.replaceChildren(...level.map(([name]) => new Option(name, name)));
      menu.selectedIndex = index;
      menu.parentNode.hidden = level.length < 2 && menus.length < 2;
    });
    const room = view.clientWidth || PAPER;
    charts.replaceChildren();
    for (const item of items) draw(charts, item, room);
  }
  function print() {
    const all = printed && menus.length ? choices.slice(0, MAX_PRINTED).map(([name]) => [name]) : [chosen()];
    charts.replaceChildren();
    for (const item of all.flatMap((wanted) => find(wanted))) draw(charts, item, PAPER);
    if (printed && menus.length && choices.length > MAX_PRINTED) {
      html(charts, "p", `The first ${MAX_PRINTED} of ${choices.length} are printed.`);
    }
  }
  view.addEventListener("change", () => show());
  show([]);
  const has = ([a, b]) => choices.some(([name, inner]) => name === a && inner.some(([other]) => other === b));
  return { show, print, has };
}

function setUpTable(box) {
  const tools = html(box, "div", "", "tools"), rows = [...box.querySelectorAll("tr")];
  if (box.querySelector(".more")) {
    const unfold = button(tools, `Show all ${rows.length - 1} rows`, () => { unfold.ariaExpanded = box.classList.toggle("whole"); });
    unfold.ariaExpanded = false;
  }
  const title = box.querySelector("caption").textContent;
  button(tools, "CSV", () => saveCsv(rows.map((row) => Array.from(row.cells, (cell) => cell.textContent)), title)).ariaLabel = `CSV: ${title}`;
}

const VIEWS = new Map(Array.from(document.querySelectorAll(".view"), (view) => [view, setUp(view)]));
document.querySelectorAll(".table").forEach(setUpTable);

document.getElementById("matrix")?.addEventListener("pick", ({ detail }) => {
  const pair = document.querySelector("#pair .view");
  if (!VIEWS.get(pair)?.has(detail)) return;
  VIEWS.get(pair).show(detail);
  pair.querySelector("select").focus();
  pair.scrollIntoView({ block: "center" });
});

let drawnWidth = innerWidth, folded = [];
addEventListener("resize", () => {
  if (innerWidth === drawnWidth || matchMedia("print").matches) return;
  drawnWidth = innerWidth;
  VIEWS.forEach((view) => view.show());
});
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll("details:not([open])")];
  for (const part of folded) part.open = true;
  VIEWS.forEach((view) => view.print());
});
addEventListener("afterprint", () => {
  for (const part of folded) part.open = false;
  VIEWS.forEach((view) => view.show());
});
