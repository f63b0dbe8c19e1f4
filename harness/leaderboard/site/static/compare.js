// Shows the paired test of two entries. The page holds every result, and board.js keeps the choice in the address.
"use strict";

{
  const { titles, entries, pairs } = JSON.parse(document.getElementById("comparisons").textContent);
  const form = document.querySelector(".compare");
  const { a, b } = form.elements;
  const table = document.querySelector("#comparison table");

  const cellsOf = (metric) => {
    const [first, second] = [a.selectedIndex, b.selectedIndex];
    const rates = [first, second].map((one) => entries[one].rates[metric] ?? "not measured");
    // Each pair is stored once, with the earlier entry first.
    const [earlier, later] = first < second ? [a, b] : [b, a];
    const found = pairs[`${earlier.selectedIndex} ${later.selectedIndex}`]?.[metric];
    if (!found) return ["not tested", ...rates, "–"];
    const [forward, backward, verdict] = found;
    const better = { better: earlier, worse: later }[verdict];
    return [better?.selectedOptions[0].text ?? "neither", ...rates, earlier === a ? forward : backward];
  };

  const show = () => {
    table.tBodies[0].replaceChildren();
    for (const [metric, title] of titles) {
      const row = table.tBodies[0].insertRow();
      row.append(Object.assign(document.createElement("th"), { scope: "row", textContent: title }));
      for (const text of cellsOf(metric)) row.insertCell().textContent = text;
    }
  };

  const placeOf = (page) => entries.findIndex((one) => one.page === page);
  const best = a.querySelector(":not([data-reference], [data-baseline])")?.index ?? 0;
  a.selectedIndex = placeOf(view.get("a")) < 0 ? best : placeOf(view.get("a"));
  const others = [...b.options].filter((one) => one.index !== a.selectedIndex);
  const usual = others.find((one) => "baseline" in one.dataset) ?? others[0];
  b.selectedIndex = placeOf(view.get("b")) < 0 ? (usual?.index ?? 0) : placeOf(view.get("b"));
  if (["a", "b"].some((name) => view.has(name) && placeOf(view.get(name)) < 0)) {
    const notice = Object.assign(document.createElement("p"), { className: "cautions" });
    notice.textContent = "An entry in this link is no longer on the board, so another is shown in its place.";
    form.before(notice);
  }
  form.addEventListener("input", () => {
    remember({ a: a.value, b: b.value });
    show();
  });
  form.querySelector(".share").addEventListener("pointerenter", () => remember({ a: a.value, b: b.value }));
  form.querySelector(".share").addEventListener("focus", () => remember({ a: a.value, b: b.value }));
  form.hidden = table.parentElement.hidden = false;
  show();
}
