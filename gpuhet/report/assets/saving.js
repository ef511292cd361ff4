// Saves a figure as SVG or PNG, and numbers as CSV.

const PNG_SCALE = 3;  // about 300 dots per inch

function download(content, title, ending) {
  const name = [...title.replace(/[^\p{L}\p{N}]+/gu, " ").trim()].slice(0, 60).join("").replaceAll(" ", "_");
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(content), download: `gpuhet_${name}.${ending}` });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

// As in the results' own tables, an apostrophe keeps a spreadsheet from running text as a formula.
function csvField(text) {
  const guarded = /^'*[=+\-@\t\r]/.test(text) && !/^-\d+(\.\d+)?(e[-+]?\d+)?$/.test(text) ? `'${text}` : text;
  return /[",;\t\r\n]/.test(guarded) ? `"${guarded.replaceAll('"', '""')}"` : guarded;
}

function saveCsv(rows, title) {
  const lines = rows.map((row) => `${row.map(csvField).join(",")}\n`);
  download(new Blob(["\ufeff", ...lines], { type: "text/csv" }), title, "csv");
}

// The figure as a file of its own, on white and under its title.
function standalone(plot, title) {
  const copy = plot.cloneNode(true), { x, y, width, height } = plot.viewBox.baseVal;
  const lines = wrapped(title, width - 4, 13, "bold"), top = y - 18 * lines.length - 4;
  copy.querySelector(".ring")?.remove();
  for (const name of ["style", "tabindex", "aria-describedby", "aria-label"]) copy.removeAttribute(name);
  copy.prepend(svg(copy, "rect", { x: x - 8, y: top - 8, width: width + 16, height: y + height - top + 16, fill: "#fff" }));
  lines.forEach((line, i) => svg(copy, "text", { x: x + 2, y: top + 14 + 18 * i, "font-size": 13, "font-weight": "bold" }, line));
  return new XMLSerializer().serializeToString(frame(copy, x - 8, top - 8, x + width + 8, y + height + 8));
}

function saveSvg(plot, title) {
  download(new Blob([standalone(plot, title)], { type: "image/svg+xml" }), title, "svg");
}

async function savePng(plot, title) {
  const image = Object.assign(new Image(), { src: `data:image/svg+xml,${encodeURIComponent(standalone(plot, title))}` });
  await image.decode();
  const canvas = Object.assign(document.createElement("canvas"), { width: PNG_SCALE * image.width, height: PNG_SCALE * image.height });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  canvas.toBlob((content) => download(content, title, "png"));
}
