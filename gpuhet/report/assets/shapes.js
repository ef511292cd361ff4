// What every chart is made of: nodes, text and legends. Names only ever become text nodes.

const INK = "#1f2933", GREY = "#8793a0", PALE = "#dde2e7", RULE = "#eceff2";
const FONT = "system-ui, 'Segoe UI', Arial, sans-serif";
const LINE = 15;  // pixels from one line of text to the next
const RULER = document.createElement("canvas").getContext("2d");
let rulerFont = "";

function html(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

function svg(parent, tag, attributes = {}, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const name in attributes) node.setAttribute(name, attributes[name]);
  if (text) node.textContent = text.replace(/\p{Cc}/gu, " ");  // which a saved SVG file may not hold
  return parent.appendChild(node);
}

function button(parent, text, action) {
  const node = html(parent, "button", text);
  node.addEventListener("click", action);
  return node;
}

// Text is measured apart from the page, so a chart can be drawn where it is not yet shown.
function textWidth(text, size = 11, weight = "normal") {
  const font = `${weight} ${size}px ${FONT}`;
  if (font !== rulerFont) RULER.font = rulerFont = font;
  return RULER.measureText(text).width;
}

const widest = (texts) => Math.max(0, ...texts.map((text) => textWidth(text)));

function wrapped(text, width, ...font) {
  return text.split("\n").flatMap((paragraph) => {
    const lines = [""], fits = (line) => textWidth(line.trimEnd(), ...font) <= width;
    if (fits(paragraph)) return paragraph;
    const words = paragraph.match(/\S+\s*/gu).flatMap((word) => fits(word) ? word : [...word]);
    for (const word of words) {  // or a letter of one that is longer than a line
      if (lines.at(-1) && !fits(lines.at(-1) + word)) lines.push("");
      lines[lines.length - 1] += word;
    }
    return lines.map((line) => line.trimEnd());
  });
}

// Draws the legend in rows below y, and returns where it ends.
function drawLegend(plot, legend, left, y, width) {
  const box = svg(plot, "g", { class: "legend" });
  let x = Infinity;
  for (const [name, colour] of legend) {
    if (x + textWidth(name) + 14 > width) [x, y] = [0, y + LINE + 1];
    svg(box, "rect", { x: left + x, y: y - 9, width: 10, height: 10, fill: colour, stroke: GREY, "stroke-width": 0.5 });
    const lines = wrapped(name, width - 14);
    lines.forEach((line, i) => svg(box, "text", { x: left + x + 14, y: y + i * LINE }, line));
    y += (lines.length - 1) * LINE;
    x += name ? textWidth(name) + 28 : 11;
  }
  return y + 5;
}

function newPlot(parent, title) {
  return svg(parent, "svg", { role: "img", "aria-label": title, fill: INK, "font-family": FONT, "font-size": 11 });
}

function frame(plot, left, top, right, bottom) {
  const [width, height] = [right - left, bottom - top].map(Math.ceil);
  for (const [name, value] of Object.entries({ viewBox: `${left} ${top} ${width} ${height}`, width, height })) {
    plot.setAttribute(name, value);
  }
  return plot;
}
