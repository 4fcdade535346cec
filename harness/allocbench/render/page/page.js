"use strict";
// The page is complete without this: it adds sorting, and shows one view at a time.

const collator = new Intl.Collator("en", { numeric: true });
const firstOrder = new WeakMap();

// A cell without a number comes last in either direction.
function byNumber(one, other, sign) {
  const [a, b] = [one.dataset.key, other.dataset.key];
  if (a === undefined || b === undefined) return (a === undefined) - (b === undefined);
  return sign * (Number(a) - Number(b));
}

function byText(one, other, sign) {
  return sign * collator.compare(one.textContent, other.textContent);
}

// Ascending, then descending, then as it was written.
function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  if (!firstOrder.has(body)) firstOrder.set(body, [...body.rows]);
  const rows = [...firstOrder.get(body)];
  const sign = { null: 1, ascending: -1, descending: 0 }[heading.getAttribute("aria-sort")];
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  if (sign) {
    const compare = "numeric" in heading.dataset ? byNumber : byText;
    const column = heading.cellIndex;
    rows.sort((a, b) => compare(a.cells[column], b.cells[column], sign));
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  }
  body.append(...rows);
}

document.addEventListener("click", (event) => {
  const heading = event.target.closest("thead th");
  if (heading) sortBy(heading);
});

for (const chooser of document.querySelectorAll(".chooser")) {
  const select = chooser.querySelector("select");
  const views = chooser.parentElement.querySelectorAll(".view");
  const show = () => views.forEach((view, index) => (view.hidden = index !== select.selectedIndex));
  select.addEventListener("change", show);
  addEventListener("pageshow", show); // going back restores the choice without an event
  chooser.hidden = false;
  show();
}
