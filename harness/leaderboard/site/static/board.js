// The threat level, sorting and filtering, all kept in the address. The page reads whole without it.
"use strict";

const view = new URLSearchParams(location.search);

function remember(changes) {
  for (const [name, value] of Object.entries(changes)) value ? view.set(name, value) : view.delete(name);
  const query = view.size ? `?${view}` : "";
  history.replaceState(null, "", location.pathname + query + location.hash);
  for (const link of document.querySelectorAll("a.share")) Object.assign(link, { search: query, hash: link.dataset.section });
}

function sort(table) {
  const headers = [...table.tHead.rows[0].cells];
  const asked = headers.find((one) => one.dataset.key === view.get("sort"));
  const header = asked ?? headers.find((one) => one.dataset.key === "rank");
  const sign = asked && view.get("order") === "descending" ? -1 : 1;
  const compare = (...rows) => {
    const [a, b] = rows.map((row) => row.cells[header.cellIndex].dataset);
    if ("name" in a) return sign * a.name.localeCompare(b.name);
    // A figure that is missing goes last in either order, so that it never looks best.
    return "value" in a && "value" in b ? sign * (a.value - b.value) : ("value" in b) - ("value" in a);
  };
  headers.forEach((one) => one.removeAttribute("aria-sort"));
  header.ariaSort = sign < 0 ? "descending" : "ascending";
  table.tBodies[0].append(...[...table.tBodies[0].rows].sort((a, b) => compare(a, b) || a.place - b.place));
}

function filter(level, text) {
  const words = text.toLowerCase().split(/\s+/);
  const rows = [...level.querySelectorAll("tbody tr")];
  const matching = rows.filter((row) => words.every((word) => row.dataset.words.toLowerCase().includes(word)));
  const shown = new Set(matching.map((row) => row.dataset.entry));
  level.querySelectorAll("[data-entry]").forEach((one) => one.toggleAttribute("hidden", !shown.has(one.dataset.entry)));
  return `${matching.length} of ${rows.length}`;
}

function highlight(level, event) {
  const entry = event.target.closest("[data-entry]")?.dataset.entry;
  if (!entry) return;
  level.querySelectorAll(".active").forEach((one) => one.classList.remove("active"));
  level.querySelectorAll(`[data-entry="${entry}"]`).forEach((one) => one.classList.add("active"));
  level.querySelector(".readout").textContent = level.querySelector(".label.active title")?.textContent ?? "";
}

{
  const controls = document.querySelector(".controls");
  const levels = [...document.querySelectorAll(".level")];

  const show = () => {
    const named = (name) => levels.find((one) => one.dataset.level === name);
    const level = named(view.get("level")) ?? named(controls.dataset.main);
    levels.forEach((one) => (one.hidden = one !== level));
    controls.querySelector(`[value="${level.dataset.level}"]`).checked = true;
    controls.elements.count.value = filter(level, view.get("filter") ?? "");
    sort(level.querySelector("table"));
  };

  for (const level of levels) {
    level.querySelectorAll("tbody tr").forEach((row, place) => (row.place = place));
    level.querySelector(".readout").hidden = false;
    for (const type of ["pointerover", "focusin"]) level.addEventListener(type, (event) => highlight(level, event));
    for (const header of level.querySelectorAll("thead th")) {
      const button = document.createElement("button");
      button.append(...header.childNodes);
      header.append(button);
      button.addEventListener("click", () => {
        const descending = header.ariaSort ? header.ariaSort === "ascending" : header.dataset.best === "high";
        remember({ sort: header.dataset.key, order: descending ? "descending" : "" });
        show();
      });
    }
  }
  controls.addEventListener("submit", (event) => event.preventDefault());
  controls.addEventListener("input", ({ target }) => {
    remember({ [target.name]: target.value });
    show();
  });
  controls.elements.filter.value = view.get("filter") ?? "";
  controls.hidden = false;
  // On a phone, the list of boards scrolls sideways.
  const current = document.querySelector(".boards [aria-current]");
  current.parentElement.scrollLeft = current.offsetLeft - current.parentElement.offsetLeft;
  remember({});
  show();
}
