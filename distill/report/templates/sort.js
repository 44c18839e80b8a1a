// The teacher's row stays on top, and cells with no value go last either way.
for (const button of document.querySelectorAll("table.sortable button")) {
  const heading = button.closest("th");
  heading.addEventListener("click", () => {
    const opposite = { ascending: "descending", descending: "ascending" };
    const order = opposite[heading.getAttribute("aria-sort")] || button.dataset.first;
    for (const other of heading.parentElement.children) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", order);

    const body = heading.closest("table").querySelector("tbody.runs");
    const value = (row) => row.cells[heading.cellIndex].dataset.value;
    const compare = heading.classList.contains("text") ? (a, b) => a.localeCompare(b) : (a, b) => a - b;
    const sign = order === "ascending" ? 1 : -1;
    const rows = [...body.rows];
    const filled = rows.filter(value).sort((a, b) => sign * compare(value(a), value(b)));
    body.append(...filled, ...rows.filter((row) => !value(row)));
  });
}
