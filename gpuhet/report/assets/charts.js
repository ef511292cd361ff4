// Draws the charts that charts.py describes, as SVG. Names only ever become text nodes.
"use strict";

const GREY = "#8793a0", PALE = "#dde2e7", RULE = "#eceff2";

function html(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

function svg(parent, tag, attributes = {}, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

const share = (axis, value) => (value - axis.low) / (axis.high - axis.low);
const across = (axis, value) => share(axis, value) * axis.length;
const down = (axis, value) => axis.length - across(axis, value);
const number = (value) => Number.isNaN(value) ? "none" : String(Number(value.toPrecision(3)));

function explain(node, lines) {
  const tip = document.getElementById("tip");
  node.addEventListener("mousemove", (event) => {
    tip.textContent = lines(event).filter(Boolean).join("\n");
    tip.hidden = !tip.textContent;
    tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight)}px`;
  });
  node.addEventListener("mouseleave", () => { tip.hidden = true; });
}

// An upright axis, whose labels stand to the left (side -1) or to the right (side 1) of x.
function uprightAxis(plot, axis, x, side) {
  const labels = svg(plot, "g", { "text-anchor": side < 0 ? "end" : "start" });
  axis.ticks.forEach((tick, i) =>
    svg(labels, "text", { x: x + 5 * side, y: down(axis, tick) + 4 }, axis.tick_labels[i]));
  const place = x + side * (labels.getBBox().width + 17) + 4;
  const transform = `translate(${place} ${axis.length / 2}) rotate(-90)`;
  svg(plot, "text", { class: "label", "text-anchor": "middle", transform }, axis.label);
}

function bottomAxis(plot, axis, y) {
  const labels = svg(plot, "g", { "text-anchor": axis.turned ? "end" : "middle" });
  axis.ticks.forEach((tick, i) => {
    const x = across(axis, tick);
    const transform = axis.turned ? `translate(${x + 4} ${y + 5}) rotate(-90)` : `translate(${x} ${y + 15})`;
    svg(labels, "text", { transform }, axis.tick_labels[i]);
  });
  const place = { x: axis.length / 2, y: y + labels.getBBox().height + 22 };
  svg(plot, "text", { class: "label", "text-anchor": "middle", ...place }, axis.label);
}

function paint(plot, rows, columns, colour, box) {
  const canvas = Object.assign(document.createElement("canvas"), { width: columns, height: rows });
  const context = canvas.getContext("2d");
  for (let i = 0; i < rows * columns; i++) {
    context.fillStyle = colour(i);
    context.fillRect(i % columns, Math.floor(i / columns), 1, 1);
  }
  return svg(plot, "image", { href: canvas.toDataURL(), preserveAspectRatio: "none", ...box });
}

const MARKS = {
  Grid(plot, { values, scale, decimals, details }, { x, y }) {
    const [rows, columns] = values.shape, count = scale.shades.length;
    const shade = (value) => Math.max(0, Math.min(count - 1, Math.floor(share(scale.axis, value) * count)));
    const colour = (i) => Number.isNaN(values[i]) ? PALE : scale.shades[shade(values[i])];
    const image = paint(plot, rows, columns, colour, { width: x.length, height: y.length });
    paint(plot, count, 1, (i) => scale.shades[count - 1 - i], { x: x.length + 14, width: 12, height: scale.axis.length });
    uprightAxis(plot, scale.axis, x.length + 26, 1);
    const written = svg(plot, "g", { "text-anchor": "middle", "pointer-events": "none" });
    if (decimals !== null) values.forEach((value, i) => {
      if (Number.isNaN(value)) return;
      const place = { x: across(x, i % columns), y: down(y, Math.floor(i / columns)) + 4 };
      svg(written, "text", { ...place, fill: scale.inks[shade(value)] }, value.toFixed(decimals).replace(/^-(?=[0.]*$)/, ""));
    });
    const under = (event) => {
      const box = image.getBoundingClientRect();
      const index = (offset, size, n) => Math.max(0, Math.min(n - 1, Math.floor(offset / size * n)));
      const row = index(event.clientY - box.top, box.height, rows);
      const column = index(event.clientX - box.left, box.width, columns);
      return { names: [y.names[row], x.names[column]], i: row * columns + column };
    };
    explain(image, (event) => {
      const { names, i } = under(event);
      const entries = [[scale.axis.label, values], ...Object.entries(details)];
      return [names.join(", "), ...entries.map(([name, own]) => `${name}: ${number(own[i])}`)];
    });
    image.addEventListener("click", (event) =>
      image.dispatchEvent(new CustomEvent("pick", { bubbles: true, detail: under(event).names })));
  },

  Bars(plot, { values }, { x, y, legend }) {
    const [rows, columns] = values.shape, height = 0.86 * y.length / rows;
    for (let row = 0; row < rows; row++) {
      const bar = svg(plot, "g"), own = values.subarray(row * columns, (row + 1) * columns);
      let start = 0;
      own.forEach((value, i) => {
        const box = { x: across(x, start), y: down(y, row) - height / 2, width: across(x, value), height };
        svg(bar, "rect", { ...box, fill: legend[i][1] });
        start += value;
      });
      explain(bar, () => [y.names[row], ...legend.map(([name], i) => `${name}: ${own[i].toFixed(1)}%`)]);
    }
  },

  Curve(plot, { x, y, colour, style }, chart) {
    const steps = Array.from(x, (value, i) => Number.isNaN(value + y[i]) ? "" :
      `${Number.isNaN(x[i - 1] + y[i - 1]) ? "M" : "L"}${across(chart.x, value)} ${down(chart.y, y[i])}`);
    const floor = `V${down(chart.y, 0)}H${across(chart.x, x[0])}Z`;
    const line = { fill: "none", stroke: colour, "stroke-width": 1.8, "stroke-dasharray": style === "dashed" ? "4 3" : "none" };
    const look = style === "area" ? { fill: colour } : line;
    svg(plot, "path", { d: steps.join("") + (style === "area" ? floor : ""), "pointer-events": "none", ...look });
  },

  Points(plot, { x, y, colour, names, radius }, chart) {
    const dots = svg(plot, "g", { fill: colour, stroke: "#fff", "stroke-width": 0.6, "pointer-events": names ? "all" : "none" });
    x.forEach((value, i) => {
      if (Number.isNaN(value + y[i])) return;
      const dot = svg(dots, "circle", { cx: across(chart.x, value), cy: down(chart.y, y[i]), r: radius });
      const reading = (axis, place) => axis.names.length ? "" : `${axis.label}: ${number(place)}`;
      if (names) explain(dot, () => [names[i], reading(chart.x, value), reading(chart.y, y[i])]);
    });
  },
};

function drawLegend(parent, legend) {
  const box = html(parent, "div", "", "legend");
  for (const [name, colour] of legend) {
    const entry = html(box, "span");
    html(entry, "i").style.background = colour;
    entry.append(name);
  }
}

function drawChart(figure, chart) {
  const plot = svg(figure, "svg", { role: "img", "aria-label": chart.title }), { x, y } = chart;
  if (!y.names.length) for (const tick of y.ticks) svg(plot, "path", { d: `M0 ${down(y, tick)}H${x.length}`, stroke: RULE });
  if (!x.names.length) {
    for (const tick of x.ticks) svg(plot, "path", { d: `M${across(x, tick)} 0V${y.length}`, stroke: RULE });
    svg(plot, "path", { d: `M0 0V${y.length}H${x.length}`, stroke: GREY, fill: "none" });
  }
  for (const mark of chart.marks) MARKS[mark.kind](plot, mark, chart);
  uprightAxis(plot, y, 0, -1);
  bottomAxis(plot, x, y.length);
  const box = plot.getBBox(), [width, height] = [box.width + 8, box.height + 12].map(Math.ceil);
  plot.setAttribute("viewBox", `${Math.floor(box.x) - 3} ${Math.floor(box.y) - 6} ${width} ${height}`);
  Object.assign(plot.style, { width: `${width}px`, height: `${height}px` });
}

function drawGallery(figure, { tiles, columns, width }) {
  const box = html(figure, "div", "", "tiles");
  box.style.maxWidth = `${columns * (width + 12)}px`;
  for (const { caption, source, legend } of tiles) {
    const tile = html(box, "div", caption);
    tile.style.width = `${width}px`;
    Object.assign(html(tile, "img"), { src: source, alt: caption || legend[0][0] });
    drawLegend(tile, legend);
  }
}

function draw(parent, item) {
  if (typeof item === "string") return html(parent, "p", item);
  const figure = html(parent, "figure");
  html(figure, "figcaption", item.title);
  (item.kind === "Chart" ? drawChart : drawGallery)(figure, item);
  drawLegend(figure, item.legend);
}
