// A click on a column's heading sorts the table by it; another click reverses the order.
for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => {
    const heading = button.parentElement;
    const body = heading.closest("table").tBodies[0];
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    const text = (row) => row.cells[heading.cellIndex].textContent.trim();
    const compare = (a, b) => (heading.cellIndex ? (parseFloat(a) || 0) - (parseFloat(b) || 0) : a.localeCompare(b));
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    body.append(...[...body.rows].sort((a, b) => sign * compare(text(a), text(b))));
  });
}
