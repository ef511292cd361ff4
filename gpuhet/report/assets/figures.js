// Puts charts and galleries into the page, in rows that fill its width, each with one control.

const DIALOG = document.querySelector("dialog");
const MAX_LISTED = 2000;  // rows of a chart's table; its CSV file has all
const GAP = 28;  // pixels between the charts of a row
const STRETCH = [0.8, 1.7];  // how far an axis may shrink or grow to fill a row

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
  explain(plot, readNumbers(item));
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
  const figure = html(parent, "figure"), isChart = item.kind === "Chart";
  html(figure, "figcaption", item.title);
  const plot = isChart ? drawChart(figure, item) : drawGallery(figure, item, room - 2);
  figure.style.width = `${plot.viewBox.baseVal.width}px`;
  const numbers = isChart && readNumbers(item);
  const actions = {
    "Enlarge": () => enlarge(item),
    "Show numbers": numbers && (() => tabulate(item.title, numbers)),
    "Save SVG": () => saveSvg(plot, item.title),
    "Save PNG": () => savePng(plot, item.title),
    "Save CSV": numbers && (() => saveCsv(rowsOf(numbers, 6), item.title)),
  };
  if (numbers) explain(plot, numbers);
  const tools = html(figure, "details", "", "tools"), toggle = html(tools, "summary", "⋯"), list = html(tools, "div");
  Object.assign(toggle, { title: "Enlarge or save", ariaLabel: `Enlarge or save: ${item.title}` });
  tools.addEventListener("focusout", ({ relatedTarget }) => { tools.open &&= tools.contains(relatedTarget); });
  list.addEventListener("mousedown", (event) => event.preventDefault());  // Safari would move the focus away
  for (const [name, action] of Object.entries(actions)) {
    if (action) button(list, name, () => { toggle.focus(); tools.open = false; action(); });
  }
}

// The items, with the charts' x axes stretched or shortened so that each row takes up `room`.
function filled(items, room) {
  const rows = [[]], sum = (row, measure) => row.reduce((total, item) => total + measure(item), 0);
  const width = (item) => item.kind === "Chart" ? chartWidth(item) + GAP : room + GAP;
  const elastic = (item) => item.kind !== "Chart" || item.to_scale || item.x.names.length ? 0 : item.x.length;
  const least = (item) => width(item) - (1 - STRETCH[0]) * elastic(item);
  for (const item of items) {
    if (sum([...rows.at(-1), item], least) > room + GAP) rows.push([]);
    rows.at(-1).push(item);
  }
  return rows.flatMap((row) => {
    const factor = Math.min(1 + (room + GAP - sum(row, width) - 4) / sum(row, elastic), STRETCH[1]);
    return row.map((item) => !elastic(item) || (factor < STRETCH[0] && markOf(item, "Labels")) ? item :
      { ...item, x: { ...item.x, length: Math.max(factor * item.x.length, SHORTEST_AXIS) } });
  });
}
