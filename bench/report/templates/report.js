"use strict";

// A cell's leading number, as in "0.912 ± 0.020", "−0.004", "1,234" or "<0.001". Otherwise NaN.
function numberIn(text) {
  return text.startsWith("<") ? 0 : parseFloat(text.replaceAll(",", "").replace("−", "-"));
}

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const isText = heading.classList.contains("text");
  const before = heading.getAttribute("aria-sort");
  const ascending = before ? before === "descending" : isText;
  const sign = ascending ? 1 : -1;
  const rows = [...body.rows].map((row) => {
    const text = row.cells[heading.cellIndex].textContent;
    return { row, text, number: isText ? Number(text) : numberIn(text) };
  });
  // Cells without a number come last in both directions.
  rows.sort((a, b) =>
    isNaN(a.number) && isNaN(b.number)
      ? sign * a.text.localeCompare(b.text, "en", { numeric: true })
      : isNaN(a.number) - isNaN(b.number) || sign * (a.number - b.number),
  );
  for (const { row } of rows) body.append(row);
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
}

for (const button of document.querySelectorAll(".sortable th button")) {
  button.addEventListener("click", () => sortBy(button.parentElement));
}

// Pointing at a curve, or at its name in the key, dims the others.
for (const svg of document.querySelectorAll("svg")) {
  const pickOut = (event) => {
    const picked = event.target.closest("[data-series]")?.dataset.series;
    for (const part of svg.querySelectorAll("[data-series]")) {
      part.classList.toggle("dimmed", picked !== undefined && part.dataset.series !== picked);
    }
  };
  svg.addEventListener("pointerover", pickOut);
  svg.addEventListener("pointerleave", pickOut);
}
