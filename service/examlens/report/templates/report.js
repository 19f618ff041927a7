// Progressive enhancement: sorts and filters the table of all items.
(() => {
  const table = document.querySelector("#all-items table");
  const form = document.querySelector("#all-items form");
  const body = table.tBodies[0];
  const headers = [...table.tHead.rows[0].cells];
  const rows = [...body.rows]; // in the exam's order, which also breaks ties
  const searchTexts = rows.map(row =>
    [...row.querySelectorAll("[data-search]")].map(cell => cell.textContent).join(" ").toLowerCase());
  const collator = new Intl.Collator("en", { numeric: true }); // q2 before q10

  function renderRows(orderedRows) {
    body.textContent = ""; // much faster than removing rows one by one
    body.append(...orderedRows);
    table.parentElement.scrollTop = 0;
  }

  function sortByColumn(header) {
    const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    const compare = "numeric" in header.dataset ? (a, b) => a - b : collator.compare;
    const entries = rows.map(row => {
      const cell = row.cells[header.cellIndex];
      return { row, value: cell.dataset.value ?? cell.textContent.trim() };
    });
    const present = entries.filter(entry => entry.value !== "");
    const missing = entries.filter(entry => entry.value === ""); // last, in either direction
    present.sort((a, b) => sign * compare(a.value, b.value));
    renderRows([...present, ...missing].map(entry => entry.row));
    for (const cell of headers) cell.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  }

  function applyFilters() {
    const words = form.elements.query.value.toLowerCase().split(/\s+/);
    const activeSelects = [...form.querySelectorAll("select")].filter(select => select.value);
    rows.forEach((row, index) => {
      row.hidden = !(words.every(word => searchTexts[index].includes(word))
        && activeSelects.every(select => row.dataset[select.name] === select.value));
    });
    const visibleCount = rows.filter(row => !row.hidden).length;
    form.querySelector("[role=status]").textContent = `Showing ${visibleCount} of ${rows.length}`;
  }

  function clearFilters() {
    form.reset();
    applyFilters();
  }

  for (const header of headers) {
    const button = document.createElement("button");
    button.append(...header.childNodes);
    button.addEventListener("click", () => sortByColumn(header));
    header.append(button);
  }
  form.addEventListener("input", applyFilters);
  form.addEventListener("submit", event => event.preventDefault());
  form.elements.restore.addEventListener("click", () => {
    clearFilters();
    renderRows(rows);
    for (const cell of headers) cell.removeAttribute("aria-sort");
  });
  // Clear the filters if they hide the row that a card links to.
  document.addEventListener("click", event => {
    const link = event.target.closest("a[href^='#row-']");
    if (link && document.getElementById(link.hash.slice(1)).hidden) clearFilters();
  });
  form.hidden = false;
  applyFilters();
})();
