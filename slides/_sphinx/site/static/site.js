// On a phone, a table that is too wide would hide its last columns, which often hold the control.
// Such a table shows each row as a list of "column: value" instead, unless that list would be long.
const LONGEST_LIST = 7;

function fitTable(table) {
  const headers = [...table.querySelectorAll("thead th")].map((cell) => cell.textContent.trim());
  for (const cell of table.querySelectorAll("td")) {
    cell.dataset.column = headers[cell.cellIndex] ?? "";
  }
  table.classList.remove("stacked");
  const isTooWide = table.scrollWidth > table.parentElement.clientWidth + 1;
  const texts = [...table.querySelectorAll("td p")];
  const isSqueezed = texts.some((text) => text.offsetHeight > 1.3 * text.offsetWidth);
  const onPhone = matchMedia("(max-width: 46em)").matches;
  const isShort = headers.length <= LONGEST_LIST;
  table.classList.toggle("stacked", onPhone && isShort && (isTooWide || isSqueezed));
}

// A plot of several panels would shrink until its labels cannot be read, so it scrolls instead.
function keepReadable(plot) {
  const width = Number(plot.getAttribute("width"));
  if (width < 700) return;
  const box = Object.assign(document.createElement("div"), { className: "wide-plot" });
  plot.replaceWith(box);
  box.append(plot);
  plot.style.minWidth = `${0.7 * width}px`;
}

// Phones show no scroll bar, so whatever still goes on past the edge says so.
function markScrolling() {
  const scrolls = (box) =>
    box.scrollWidth > box.clientWidth + 1 && /auto|scroll/.test(getComputedStyle(box).overflowX);
  document.querySelectorAll(".scroll-sign").forEach((sign) => sign.remove());
  for (const box of [...document.querySelectorAll("article :is(div, pre)")].filter(scrolls)) {
    box.insertAdjacentHTML("beforebegin", '<p class="scroll-sign">Scroll sideways for more →</p>');
  }
}

function fitPage() {
  document.querySelectorAll("article table").forEach(fitTable);
  markScrolling();
}
document.addEventListener("DOMContentLoaded", () => {
  document.querySelectorAll(".cell_output img").forEach(keepReadable);
  fitPage();
});
document.addEventListener("toggle", fitPage, { capture: true }); // a folded cell opens
window.addEventListener("resize", fitPage);
