// Draws the charts and galleries that drawing/chart.py describes, as SVG.
"use strict";  // for all the scripts, which are joined in the order of their names

const SHORTEST_AXIS = 150;  // pixels, to which a narrow window may shorten an axis of numbers
const LABEL_GAP = 7;

const share = (axis, value) => (value - axis.low) / (axis.high - axis.low);
const across = (axis, value) => share(axis, value) * axis.length;
const down = (axis, value) => axis.length - across(axis, value);
const markOf = (chart, kind) => chart.marks.find((mark) => mark.kind === kind);

const uprightLabel = (axis) => axis.label ? wrapped(axis.label, Math.max(axis.length, 150), 12) : [];
const uprightRoom = (axis) => widest(axis.tick_labels) + 10 + uprightLabel(axis).length * LINE;

// An upright axis, whose labels stand to the left (side -1) or to the right (side 1) of x.
function uprightAxis(plot, axis, x, side) {
  const labels = svg(plot, "g", { "text-anchor": side < 0 ? "end" : "start" });
  axis.ticks.forEach((tick, i) =>
    svg(labels, "text", { x: x + 5 * side, y: down(axis, tick) + 4 }, axis.tick_labels[i]));
  const lines = uprightLabel(axis);
  const first = x + (side < 0 ? -uprightRoom(axis) : uprightRoom(axis) - lines.length * LINE) + 11;
  const middle = Math.max(axis.length, ...lines.map((line) => textWidth(line, 12))) / 2;
  lines.forEach((line, i) => {
    const transform = `translate(${first + i * LINE} ${middle}) rotate(-90)`;
    svg(plot, "text", { "font-size": 12, "text-anchor": "middle", transform }, line);
  });
  return 2 * middle;
}

// Returns where the axis ends. Its label stays between `left` and `right`.
function bottomAxis(plot, axis, y, left, right) {
  const labels = svg(plot, "g", { "text-anchor": axis.turned ? "end" : "middle" });
  let free = -Infinity;
  axis.ticks.forEach((tick, i) => {
    const x = across(axis, tick), half = textWidth(axis.tick_labels[i]) / 2;
    if (!axis.names.length && x - half < free) return;
    free = x + half + 4;
    const transform = axis.turned ? `translate(${x + 4} ${y + 5}) rotate(-90)` : `translate(${x} ${y + 15})`;
    axis.tick_labels[i].split("\n").forEach((line, n) => svg(labels, "text", { transform, y: n * 13 }, line));
  });
  const lines = Math.max(0, ...axis.tick_labels.map((label) => label.split("\n").length));
  y += 6 + (axis.turned ? widest(axis.tick_labels) : 13 * lines);
  for (const line of axis.label ? wrapped(axis.label, right - left - 8, 12) : []) {
    const half = textWidth(line, 12) / 2 + 4, x = Math.max(left + half, Math.min(axis.length / 2, right - half));
    svg(plot, "text", { "font-size": 12, "text-anchor": "middle", x, y: y += LINE }, line);
  }
  return y + 4;
}

// One path for each colour, in which neighbours of the same colour are one rectangle.
function paint(plot, rows, columns, colour, left, width, height) {
  const paths = new Map();
  for (let row = 0; row < rows; row++) {
    for (let start = 0, end; start < columns; start = end) {
      const fill = colour(row * columns + start);
      for (end = start + 1; end < columns && colour(row * columns + end) === fill;) end++;
      paths.set(fill, `${paths.get(fill) ?? ""}M${start} ${row}H${end}v1H${start}z`);
    }
  }
  const transform = `translate(${left} 0) scale(${width / columns} ${height / rows})`;
  const cells = svg(plot, "g", { class: "cells", transform, "shape-rendering": "crispEdges" });
  for (const [fill, d] of paths) svg(cells, "path", { d, fill });
}

const MARKS = {
  Grid(plot, { values, scale, decimals, captions }, { x, y }) {
    const [rows, columns] = values.shape, count = scale.shades.length;
    const shade = (value) => Math.max(0, Math.min(count - 1, Math.floor(share(scale.axis, value) * count)));
    paint(plot, rows, columns, (i) => Number.isNaN(values[i]) ? PALE : scale.shades[shade(values[i])], 0, x.length, y.length);
    paint(plot, count, 1, (i) => scale.shades[count - 1 - i], x.length + 14, 12, scale.axis.length);
    if (decimals === null && !captions) return;
    const written = svg(plot, "g", { "text-anchor": "middle", "font-size": captions ? 9 : 11 });
    values.forEach((value, i) => {
      if (Number.isNaN(value)) return;
      const lines = captions ? captions[i].split("\n") : [value.toFixed(decimals).replace(/^-(?=[0.]*$)/, "")];
      lines.forEach((line, n) => {
        const top = down(y, Math.floor(i / columns)) + 4 + 10 * (n - (lines.length - 1) / 2);
        svg(written, "text", { x: across(x, i % columns), y: top, fill: scale.inks[shade(value)] }, line);
      });
    });
  },

  Bars(plot, { values }, { x, y, legend }) {
    const [rows, columns] = values.shape, height = 0.86 * y.length / rows;
    for (let row = 0; row < rows; row++) {
      let start = 0;
      values.subarray(row * columns, (row + 1) * columns).forEach((value, i) => {
        const box = { x: across(x, start), y: down(y, row) - height / 2, width: across(x, value), height };
        if (value > 0) svg(plot, "rect", { ...box, fill: legend[i][1] });
        start += value;
      });
    }
  },

  Curve(plot, { x, y, colour, style, floor }, chart) {
    const steps = Array.from(x, (value, i) => Number.isNaN(value + y[i]) ? "" :
      `${Number.isNaN(x[i - 1] + y[i - 1]) ? "M" : "L"}${across(chart.x, value)} ${down(chart.y, y[i])}`).join("");
    if (style === "area") {
      return svg(plot, "path", { d: `${steps}V${down(chart.y, floor)}H${across(chart.x, x[0])}Z`, fill: colour });
    }
    const dashes = { line: "none", dashed: "4 3", guide: "2 2" }[style];
    svg(plot, "path", { d: steps, fill: "none", stroke: colour, "stroke-width": style === "guide" ? 1.1 : 1.8, "stroke-dasharray": dashes });
  },

  Points(plot, { x, y, colour, radius, interval, cloud, kinds }, chart) {
    const dots = svg(plot, "g", cloud ? { "fill-opacity": 0.55 } : { stroke: "#fff", "stroke-width": 0.6 });
    x.forEach((value, i) => {
      if (Number.isNaN(value + y[i])) return;
      const cy = down(chart.y, y[i]), [low, high] = interval?.map((end) => across(chart.x, end[i])) ?? [];
      const fill = kinds ? chart.legend[kinds[i]]?.[1] ?? GREY : colour;
      if (low <= high) svg(dots, "path", { d: `M${low} ${cy}H${high}`, stroke: fill, "stroke-width": 1.6 });
      svg(dots, "circle", { cx: across(chart.x, value), cy, r: radius, fill });
    });
  },

  Labels(plot, { x, y, texts, sides }, chart) {
    const names = svg(plot, "g", { "font-size": 10 });
    texts.forEach((text, i) => {
      const place = { x: across(chart.x, x[i]) + LABEL_GAP * sides[i], y: down(chart.y, y[i]) + 3.5 };
      svg(names, "text", { ...place, "text-anchor": sides[i] > 0 ? "start" : "end" }, text);
    });
  },
};

// How far a chart reaches to the left and to the right of the start of its x axis.
function reach({ x, y, marks }) {
  const overhang = x.turned || x.tick_labels.some((label) => label.includes("\n")) ? 0 : widest(x.tick_labels) / 2, bar = markOf({ marks }, "Grid")?.scale.axis;
  const left = -Math.max(uprightRoom(y), overhang) - 2;
  return [left, Math.max(x.length + (bar ? 28 + uprightRoom(bar) : Math.max(overhang, 20)), left + 240)];
}

const chartWidth = (chart) => Math.ceil(reach(chart)[1] - reach(chart)[0]);

function drawChart(parent, chart) {
  const plot = newPlot(parent, chart.title), { x, y } = chart, bar = markOf(chart, "Grid")?.scale.axis;
  if (!y.names.length) for (const tick of y.ticks) svg(plot, "path", { d: `M0 ${down(y, tick)}H${x.length}`, stroke: RULE });
  if (!x.names.length) {
    for (const tick of x.ticks) svg(plot, "path", { d: `M${across(x, tick)} 0V${y.length}`, stroke: RULE });
    svg(plot, "path", { d: `M0 0V${y.length}H${x.length}`, stroke: GREY, fill: "none" });
  }
  for (const mark of chart.marks) MARKS[mark.kind](plot, mark, chart);
  const [left, right] = reach(chart);
  const ends = [uprightAxis(plot, y, 0, -1), bottomAxis(plot, x, y.length, left, right)];
  if (bar) ends.push(uprightAxis(plot, bar, x.length + 26, 1) + 6);
  return frame(plot, left, -8, right, drawLegend(plot, chart.legend, left + 2, Math.max(...ends), right - left - 4));
}

function drawGallery(parent, { title, tiles, columns, width, legend }, room) {
  const plot = newPlot(parent, title), gap = 10;
  width = Math.min(width, room);
  columns = Math.max(1, Math.min(columns, tiles.length, Math.floor((room + gap) / (width + gap))));
  let y = 0;
  for (let first = 0; first < tiles.length; first += columns) {
    const row = tiles.slice(first, first + columns), captions = row.map(({ caption }) => wrapped(caption, width));
    const top = y + LINE * Math.max(...captions.map((lines) => lines.length));
    row.forEach(({ source, tall }, i) => {
      const x = i * (width + gap);
      captions[i].forEach((line, n) => svg(plot, "text", { x, y: y + 11 + n * LINE }, line));
      svg(plot, "image", { href: source, x, y: top, width, height: width * tall });
    });
    y = top + width * Math.max(...row.map(({ tall }) => tall)) + 4;
  }
  const right = Math.max(columns * (width + gap) - gap, 240);
  return frame(plot, -1, 0, right + 1, drawLegend(plot, legend, 0, y, right));
}
