// A table that is too wide for the screen would hide its last columns, which often hold the
// control. Such a table shows each row as a list of "column: value" instead.
function fitTables() {
  for (const table of document.querySelectorAll(".table-wrapper table")) {
    const headers = [...table.querySelectorAll("thead th")].map((cell) => cell.textContent.trim());
    for (const cell of table.querySelectorAll("td")) {
      cell.dataset.column = headers[cell.cellIndex] ?? "";
    }
    table.classList.remove("stacked");
    const wrapper = table.closest(".table-wrapper");
    table.classList.toggle("stacked", wrapper.scrollWidth > wrapper.clientWidth + 1);
  }
}
document.addEventListener("DOMContentLoaded", fitTables);
window.addEventListener("resize", fitTables);
