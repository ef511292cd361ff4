// Fills the placeholders of the page with what drawing/embedding.py stored, once they are unfolded.

const PARTS = JSON.parse(document.getElementById("parts").textContent);
const MAX_PRINTED = 64;  // entries of one menu
const PAPER = 700;  // pixels across a printed page

function decode(node) {
  if (node === null || typeof node !== "object" || ArrayBuffer.isView(node)) return node;
  if (Array.isArray(node)) return node.map(decode);
  if ("part" in node) return decode(PARTS[node.part]);
  if ("floats" in node) {
    const letters = atob(node.floats), bytes = new Uint8Array(letters.length);
    for (let i = 0; i < bytes.length; i++) bytes[i] = letters.charCodeAt(i);
    return Object.assign(new (node.bytes === 8 ? Float64Array : Float32Array)(bytes.buffer), { shape: node.shape });
  }
  return Object.fromEntries(Object.entries(node).map(([name, value]) => [name, decode(value)]));
}

// The choices of a `Scatter`. Each level is a function, so that only the chosen chart is made.
function scatterChoices({ axes, colourings, shades, dots, beside }) {
  const byLevel = ([name, axis, places]) => {
    const sorted = places.filter(Number.isFinite).sort(), span = { low: sorted[0], high: sorted[Math.floor(0.99 * sorted.length)] };
    const legend = shades.map((shade, i) => [i === 0 ? `Low ${name}` : i === shades.length - 1 ? "High" : "", shade]);
    return [legend, places.map((place) => Math.min(Math.floor(share(span, place) * shades.length), shades.length - 1))];
  };
  const colours = [...colourings.map(([name, ...its]) => [name, () => its]), ["nothing", () => [[], null]],
    ...axes.map((axis) => [`level of ${axis[0]}`, () => byLevel(axis)])];
  function charts([first, x, xs], [second, y, ys], [legend, kinds]) {
    const count = xs.filter((value, i) => !Number.isNaN(value + ys[i])).length;
    const title = count ? `${first} and ${second} in ${count.toLocaleString("en")} single cells` : `${first} and ${second} were not stained together`;
    const plot = { kind: "Chart", title, x, y, marks: [{ ...dots, x: xs, y: ys, kinds }], legend, numbers: [] };
    return beside ? [plot, { ...beside, marks: [{ ...beside.marks[0], kinds }], legend }] : [plot];
  }
  return axes.map((x) => [x[0], () => axes.filter((y) => y !== x).map((y) =>
    [y[0], () => colours.map(([name, colouring]) => [name, () => charts(x, y, colouring())])])]);
}

function setUpView(view) {
  const { menus: labels, choices: stored, printed, opens } = PARTS[view.dataset.part];
  const choices = stored.kind === "Scatter" ? scatterChoices(decode(stored)) : stored;
  const controls = html(view, "div", "", "menus");
  const menus = labels.map((label) => html(html(controls, "label", label), "select"));
  const charts = html(view, "div", "", "charts");
  const chosen = () => menus.map((menu) => menu.value);

  // The charts of the choice with the given names. Where a name is not on offer, the first is taken.
  function find(wanted, visit = () => {}) {
    return decode(labels.reduce((level, _, depth) => {
      const index = Math.max(level.findIndex(([name]) => name === wanted[depth]), 0), inner = level[index][1];
      visit(menus[depth], level, index);
      return typeof inner === "function" ? inner() : inner;
    }, choices));
  }
  function fill(items, room) {
    charts.replaceChildren();
    for (const item of filled(items, room)) draw(charts, item, room);
  }
  function show(wanted = chosen()) {
    const items = find(wanted, (menu, level, index) => {
      menu.replaceChildren(...level.map(([name]) => new Option(name, name)));
      menu.selectedIndex = index;
      menu.parentNode.hidden = level.length < 2;
    });
    fill(items, view.clientWidth || PAPER);
  }
  function print() {
    const [first, ...rest] = chosen(), names = printed && menus.length ? choices.map(([name]) => name) : [];
    const all = [...new Set([first || names[0], ...names])];
    const items = all.slice(0, MAX_PRINTED).flatMap((name) => find([name, ...rest]));
    fill(all.length > MAX_PRINTED ? [...items, `${MAX_PRINTED} of ${all.length} are printed.`] : items, PAPER);
  }
  view.addEventListener("change", () => show());
  if (opens) view.addEventListener("pick", ({ detail }) => follow(opens, ...detail)?.());
  return { show, print, choices };
}

function unfold(node) {
  for (let fold = node?.closest("details"); fold; fold = fold.parentNode.closest("details")) fold.open = true;
}

// What picking a row does, or undefined if the linked view has no such choice.
function follow([id, named], headings, row) {
  const view = document.getElementById(id), wanted = named.map((name) => String(row[headings.indexOf(name)]));
  if (!wanted.reduce((level, name) => level?.find(([other]) => other === name)?.[1], BLOCKS.get(view)?.choices)) return;
  return () => {
    unfold(view);
    DRAWN.add(view);
    BLOCKS.get(view).show(wanted);
    view.querySelector("label:not([hidden]) select")?.focus({ preventScroll: true });
    view.scrollIntoView({ block: "nearest" });
  };
}

const BLOCKS = new Map(Array.from(document.querySelectorAll("[data-part]"),
  (block) => [block, block.matches(".table") ? setUpTable(block) : setUpView(block)]));
const DRAWN = new Set();

function drawUnfolded() {
  for (const [block, { show }] of BLOCKS) {
    if (DRAWN.has(block) || block.closest("details:not([open])")) continue;
    DRAWN.add(block);
    show();
  }
}

function redraw() {
  DRAWN.clear();
  drawUnfolded();
}

const unfoldSection = (hash) => unfold(document.getElementById(hash.slice(1))?.querySelector("details"));
unfoldSection(location.hash);
drawUnfolded();
addEventListener("click", ({ target }) => target.hash && unfoldSection(target.hash));
addEventListener("toggle", () => printing || drawUnfolded(), true);

document.getElementById("copy").addEventListener("click", ({ target }) => {
  getSelection().selectAllChildren(document.getElementById("paragraphs"));
  target.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
});

let drawnWidth = innerWidth, printing = false, folded = [];
addEventListener("resize", () => {
  if (innerWidth === drawnWidth || printing) return;
  drawnWidth = innerWidth;
  redraw();
});
addEventListener("beforeprint", () => {
  printing = true;
  folded = [...document.querySelectorAll("details:not([open], .tools)")];
  for (const part of folded) part.open = true;
  BLOCKS.forEach(({ print }) => print());
});
addEventListener("afterprint", () => {
  printing = false;
  for (const part of folded) part.open = false;
  redraw();
});
