const tip = document.getElementById("tip");
const REACH = 30;

function sortBy(heading) {
  const table = heading.closest("table");
  const sign = heading.ariaSort === "descending" ? 1 : -1;
  for (const other of table.querySelectorAll("th")) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  for (const body of table.tBodies) {
    const keyed = [...body.rows].map(row => {
      const cell = row.cells[heading.cellIndex];
      return { row, number: parseFloat(cell.dataset.number), text: cell.textContent };
    });
    // Cells without a number go last either way.
    keyed.sort((a, b) => isNaN(a.number) - isNaN(b.number)
      || sign * (isNaN(a.number) ? a.text.localeCompare(b.text) : a.number - b.number));
    body.append(...keyed.map(one => one.row));
  }
}

function toggle(button) {
  const hide = button.ariaPressed === "true";
  button.ariaPressed = String(!hide);
  for (const series of button.closest("figure").querySelectorAll("g"))
    if (series.dataset.name === button.dataset.name) series.classList.toggle("off", hide);
}

function nearest(chart, x, y) {
  const matrix = chart.getScreenCTM();
  let best = { distance: REACH };
  for (const series of chart.querySelectorAll("g:not(.off)"))
    [...series.querySelector("polyline").points].forEach((point, index) => {
      const at = point.matrixTransform(matrix), distance = Math.hypot(at.x - x, at.y - y);
      if (distance <= best.distance) best = { distance, series, index, at };
    });
  return best;
}

document.addEventListener("click", ({ target }) => {
  const heading = target.closest("th:has(button)"), entry = target.closest(".legend button");
  if (heading) sortBy(heading);
  if (entry) toggle(entry);
});

document.addEventListener("pointermove", ({ target, clientX, clientY }) => {
  const chart = target.closest?.(".chart");
  const { series, index, at } = chart ? nearest(chart, clientX, clientY) : {};
  tip.hidden = !series;
  if (!series) return;
  tip.textContent = JSON.parse(series.dataset.tips)[index];
  Object.assign(tip.style, { left: `${at.x}px`, top: `${at.y}px` });
});
