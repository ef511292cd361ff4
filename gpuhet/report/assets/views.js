// Fills the placeholders that embedding.py left, with their menus.
const PARTS = JSON.parse(document.getElementById("parts").textContent);

function decode(node) {
  if (node === null || typeof node !== "object") return node;
  if (Array.isArray(node)) return node.map(decode);
  if ("part" in node) return decode(PARTS[node.part]);
  if ("floats" in node) {
    const bytes = Uint8Array.from(atob(node.floats), (letter) => letter.charCodeAt(0));
    return Object.assign(new Float32Array(bytes.buffer), { shape: node.shape });
  }
  return Object.fromEntries(Object.entries(node).map(([name, value]) => [name, decode(value)]));
}

// Returns a function that shows the choice with the given names, or else the first.
function setUp(view) {
  const { labels, choices } = PARTS[view.dataset.part];
  const menus = labels.map((label) => html(html(view, "label", label), "select"));
  const charts = html(view, "div", "", "charts");
  function show(wanted) {
    let level = choices;
    menus.forEach((menu, depth) => {
      menu.replaceChildren(...level.map(([name]) => new Option(name, name)));
      menu.selectedIndex = Math.max(level.findIndex(([name]) => name === wanted[depth]), 0);
      level = level[menu.selectedIndex][1];
    });
    charts.replaceChildren();
    for (const item of decode(level)) draw(charts, item);
  }
  view.addEventListener("change", () => show(menus.map((menu) => menu.value)));
  show([]);
  return { show, has: ([a, b]) => choices.some(([name, own]) => name === a && own.some(([other]) => other === b)) };
}

const VIEWS = new Map(Array.from(document.querySelectorAll(".view"), (view) => [view, setUp(view)]));

document.getElementById("matrix")?.addEventListener("pick", ({ detail }) => {
  const pair = document.querySelector("#pair .view");
  if (!VIEWS.get(pair)?.has(detail)) return;
  VIEWS.get(pair).show(detail);
  pair.scrollIntoView({ block: "center" });
});
