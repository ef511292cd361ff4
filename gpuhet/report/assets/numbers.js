// A chart's numbers: as rows for a table or a file, and one by one, by pointer or by keyboard.

const REACH = 14;  // pixels from a dot, within which the pointer means it
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const rounded = (value, digits) => typeof value !== "number" ? value :
  Number.isNaN(value) ? "" : value && Math.abs(value) < 1e-4 ? Number(value.toPrecision(digits)).toExponential() :
  String(Number.isInteger(value) ? value : Number(value.toPrecision(digits)));
const valueAt = (axis, place) => axis.names.length ? axis.names[Math.round(place)] :
  axis.cofactor ? axis.cofactor * Math.sinh(place) : place;
const placeUnder = (pixels, axis) => pixels < 0 || pixels >= axis.length ? NaN : Math.floor(pixels / axis.length * axis.names.length);

// Each reader gives a header, `count` rows and their places; `under` finds the row at a place.
function readGrid({ values, scale, details }, { x, y }) {
  const columns = x.names.length, line = (i) => Math.floor(i / columns);
  return {
    header: [y.label || "Row", x.label || "Column", scale.axis.label, ...Object.keys(details)],
    count: values.length,
    columns,
    row: (i) => [y.names[line(i)], x.names[i % columns], values[i], ...Object.values(details).map((more) => more[i])],
    place: (i) => [across(x, i % columns), down(y, line(i))],
    under: (left, top) => placeUnder(top, y) * columns + placeUnder(left, x),
  };
}

function readBars({ values }, { x, y, legend }) {
  return {
    header: [y.label, ...legend.map(([name]) => `${name} (%)`)],
    count: y.names.length,
    row: (i) => [y.names[i], ...values.subarray(i * legend.length, (i + 1) * legend.length)],
    place: (i) => [x.length, down(y, i)],
    under: (left, top) => placeUnder(top, y),
  };
}

function readDotsAndLines({ x, y, marks, legend }) {
  const dots = marks.filter(({ kind }) => kind === "Points");
  const drawn = [...dots, ...marks.filter(({ kind, style }) => kind === "Curve" && style !== "guide")];
  const spots = drawn.flatMap((mark) => Array.from(mark.x, (_, i) => [mark, i])).filter(([mark, i]) => !Number.isNaN(mark.x[i] + mark.y[i]));
  const fields = [
    ["Name", (mark, i) => mark.names?.[i] ?? "", dots.some(({ names }) => names)],
    ["Shown as", (mark, i) => (mark.kinds ? legend[mark.kinds[i]] : legend.find(([, colour]) => colour === mark.colour))?.[0] ?? "", legend.length],
    [y.label || "Row", (mark, i) => valueAt(y, mark.y[i]), true],
    [x.label || "Column", (mark, i) => valueAt(x, mark.x[i]), true],
    ...Object.keys(dots[0]?.details ?? {}).map((name) => [name, (mark, i) => mark.details?.[name]?.[i] ?? "", true]),
  ].filter(([, , used]) => used);
  const place = (n) => [across(x, spots[n][0].x[spots[n][1]]), down(y, spots[n][0].y[spots[n][1]])];
  return {
    header: fields.map(([name]) => name),
    count: spots.length,
    row: (n) => fields.map(([, read]) => read(...spots[n])),
    place,
    under(left, top) {
      const distances = spots.map((_, n) => Math.hypot(place(n)[0] - left, place(n)[1] - top));
      const least = distances.reduce((a, b) => Math.min(a, b), REACH);
      return distances.indexOf(least);
    },
  };
}

function readNumbers(chart) {
  const [grid, bars] = [markOf(chart, "Grid"), markOf(chart, "Bars")];
  if (!chart.numbers.length) return grid ? readGrid(grid, chart) : bars ? readBars(bars, chart) : readDotsAndLines(chart);
  return {
    header: chart.numbers.map(([name]) => name),
    count: chart.numbers[0][1].length,
    row: (i) => chart.numbers.map(([, column]) => column[i]),
  };
}

function rowsOf(numbers, digits, most = Infinity) {
  const rows = Array.from({ length: Math.min(numbers.count, most) }, (_, i) => numbers.row(i));
  return [numbers.header, ...rows.map((row) => row.map((value) => rounded(value, digits)))];
}

const TIP = document.getElementById("tip");

// Shows a row beside its mark. The pointer chooses it, or the arrow keys; a click or Enter picks it.
function explain(plot, numbers) {
  if (!numbers.place) return;
  let current = -1, ring = null;
  function show(i) {
    ring?.remove();
    current = i >= 0 && i < numbers.count ? i : -1;
    TIP.hidden = current < 0;
    if (TIP.hidden) return;
    const holder = plot.closest("dialog") ?? document.body;  // a dialog lies over all else
    if (TIP.parentNode !== holder) holder.append(TIP);
    const [cx, cy] = numbers.place(i), values = numbers.row(i).map((value) => rounded(value, 3));
    ring = svg(plot, "circle", { class: "ring", cx, cy, r: 8 });
    const named = (name) => ["Name", "Shown as", "Row", "Column"].includes(name) ? "" : `${name}: `;
    TIP.textContent = numbers.header.flatMap((name, n) => values[n] === "" ? [] : named(name) + values[n]).join("\n");
    const box = ring.getBoundingClientRect();
    TIP.style.left = `${Math.max(0, Math.min(box.right + 8, innerWidth - TIP.offsetWidth - 20))}px`;
    TIP.style.top = `${Math.max(0, Math.min(box.bottom + 8, innerHeight - TIP.offsetHeight))}px`;
  }
  function point({ clientX, clientY }) {
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(plot.getScreenCTM().inverse());
    show(numbers.under(x, y));
  }
  function pick() {
    if (current >= 0) plot.dispatchEvent(new CustomEvent("pick", { bubbles: true, detail: [numbers.header, numbers.row(current)] }));
  }
  plot.setAttribute("tabindex", 0);
  plot.setAttribute("aria-describedby", "keys");
  plot.addEventListener("mousemove", point);
  plot.addEventListener("click", (event) => { point(event); pick(); });
  for (const leaving of ["mouseleave", "blur"]) plot.addEventListener(leaving, () => show(-1));
  plot.addEventListener("keydown", (event) => {
    if (event.key === "Enter") pick();
    if (event.key === "Escape") show(-1);
    if (!Object.hasOwn(ARROWS, event.key)) return;
    event.preventDefault();
    const [right, below] = ARROWS[event.key], next = current + right + below * (numbers.columns ?? 1);
    show(current < 0 ? 0 : next >= 0 && next < numbers.count ? next : current);
  });
}
