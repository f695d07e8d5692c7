// Clicking a heading sorts by its column, largest first; clicking again reverses that.
for (const heading of document.querySelectorAll("th")) {
  const body = heading.closest("table").tBodies[0];
  const cell = (row) => row.cells[heading.cellIndex];
  const numeric = "value" in cell(body.rows[0]).dataset;
  heading.classList.toggle("number", numeric);
  heading.addEventListener("click", () => {
    const sign = heading.getAttribute("aria-sort") === "descending" ? 1 : -1;
    for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign < 0 ? "descending" : "ascending");
    const compare = numeric
      ? (a, b) => cell(a).dataset.value - cell(b).dataset.value
      : (a, b) => cell(a).textContent.localeCompare(cell(b).textContent, undefined, { numeric: true });
    body.append(...[...body.rows].sort((a, b) => sign * compare(a, b)));
  });
}
