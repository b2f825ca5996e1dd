"use strict";

// The first click puts the best on top. Each group of rows, such as the controls, keeps its place.
function sortBy(heading) {
  const before = heading.getAttribute("aria-sort");
  const ascending = before ? before === "descending" : heading.dataset.best !== "high";
  const sign = ascending ? 1 : -1;
  for (const body of heading.closest("table").tBodies) {
    const rows = [...body.querySelectorAll("tr:not(.group)")].map((row) => {
      const cell = row.cells[heading.cellIndex];
      return { row, text: cell.textContent, value: Number(cell.dataset.value) };
    });
    // Cells without a value come last in both directions.
    rows.sort((a, b) =>
      isNaN(a.value) && isNaN(b.value)
        ? sign * compareTexts(a.text, b.text)
        : isNaN(a.value) - isNaN(b.value) || sign * (a.value - b.value),
    );
    for (const { row } of rows) body.append(row);
  }
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
}

// A swept value is text, which may spell a number.
function compareTexts(a, b) {
  return Number(a) - Number(b) || a.localeCompare(b, "en", { numeric: true });
}

for (const button of document.querySelectorAll(".sortable th button")) {
  button.addEventListener("click", () => sortBy(button.parentElement));
}

// Pointing at a curve, or at its name in the legend, dims the others.
for (const figure of document.querySelectorAll("figure")) {
  const highlight = (event) => {
    const picked = event.target.closest("[data-series]")?.dataset.series;
    for (const part of figure.querySelectorAll("[data-series]")) {
      part.classList.toggle("dimmed", picked !== undefined && part.dataset.series !== picked);
    }
  };
  figure.addEventListener("pointerover", highlight);
  figure.addEventListener("pointerleave", highlight);
}
