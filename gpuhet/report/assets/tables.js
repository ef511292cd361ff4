// Tables, which can be searched and saved. Only the rows that are in view are made.

const FIRST_ROWS = 8;
const MORE_ROWS = 100;

function setUpTable(box) {
  const { title, headings, rows, opens } = PARTS[box.dataset.part];
  const bar = html(box, "div", "", "menus"), table = html(box, "table"), foot = html(box, "div", "", "menus");
  html(bar, "b", table.ariaLabel = title);
  const header = html(html(table, "thead"), "tr"), body = html(table, "tbody");
  for (const heading of headings) html(header, "th", heading);
  const first = rows.length > FIRST_ROWS + 2 ? FIRST_ROWS : rows.length, count = html(foot, "span", "", "rule");
  const search = Object.assign(html(bar, "input"), { type: "search", placeholder: "Search", ariaLabel: `Search: ${title}` });
  let found = rows, most = first, texts;

  function addRow(row) {
    const line = html(body, "tr"), opened = opens && follow(opens, headings, row);
    row.forEach((cell, i) => {
      const place = html(line, "td", rounded(cell, 3), typeof cell === "number" ? "number" : "");
      place.dataset.heading = headings[i];
      if (!opened || headings[i] !== opens[1].at(-1)) return;
      place.replaceChildren();
      button(place, rounded(cell, 3), opened).className = "link";
    });
  }
  function show(shown = most) {
    body.replaceChildren();
    found.slice(0, shown).forEach(addRow);
    count.textContent = `${Math.min(shown, found.length)} of ${found.length.toLocaleString("en")} rows`;
    more.hidden = found.length <= shown;
  }
  const more = button(foot, "Show more", () => show(most += MORE_ROWS));
  search.hidden = foot.hidden = first === rows.length;
  search.addEventListener("input", () => {
    const words = search.value.toLowerCase().split(/\s+/);
    texts ??= rows.map((row) => row.filter((cell) => typeof cell === "string").join("\n").toLowerCase());
    found = rows.filter((_, i) => words.every((word) => texts[i].includes(word)));
    show(most = first);
  });
  const save = () => saveCsv([headings, ...found.map((row) => row.map((cell) => rounded(cell, 6)))], title);
  button(bar, "Save CSV", save);
  return { show, print: () => show(Math.max(most, MORE_ROWS)) };
}
