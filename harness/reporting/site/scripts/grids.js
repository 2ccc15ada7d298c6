// The suites' tables: filtering them, and moving through them by keyboard.

const suiteSections = [...document.querySelectorAll(".suite")];
// Once a link has been used, main.js keeps its first address in `adds`.
const jobIdOf = (chipLink) => (chipLink.dataset.adds ?? chipLink.getAttribute("href")).split("=")[1];
let isFiltered = false;

function passesFilters(state) {
  const [suite, outcome, on] = ["suite", "outcome", "on"].map((name) => state.get(name));
  const tags = on ? on.split(", ") : [];
  const axes = [...state].filter(([name]) => name.startsWith("axis."));
  return (result) => {
    const { job } = result;
    if (suite && job.cell.suite !== suite) return false;
    if (outcome === "unexpected" ? result.expected : outcome && result.outcome !== outcome) return false;
    if (!tags.every((tag) => job.tags.includes(tag))) return false;
    return axes.every(([name, value]) => job.cell.axes[name.slice("axis.".length)] === value);
  };
}

/** Hides what the filters and the search leave out of the tables. `matched` is absent if there is no search. */
function filterGrids(state, matched) {
  const searched = matched ? results.filter((result) => matched.has(result)) : results;
  const visible = searched.filter(passesFilters(state));
  const showsAll = visible.length === results.length;
  if (!showsAll || isFiltered) showOnly(new Set(visible.map((result) => result.job.id)));
  isFiltered = !showsAll;

  let summary = showsAll ? "" : `${visible.length} of ${counted(results.length, "result")}.`;
  const hidden = searched.length - visible.length;
  if (matched && hidden) summary += ` The filters hide ${hidden} more that match your search.`;
  byId("shown").textContent = summary;
  byId("nothing").hidden = visible.length > 0;
  if (!tabStop || tabStop.hidden) moveTabStop(document.querySelector(".suite a.chip:not([hidden])"));
}

function showOnly(jobIds) {
  const hideIfEmpty = (holder, parts) => {
    holder.hidden = parts.every((part) => part.hidden);
  };
  for (const section of suiteSections) {
    const parts = [...section.querySelectorAll(".part")];
    for (const part of parts) {
      const rows = [...part.querySelector("tbody").rows];
      for (const row of rows) {
        const chips = [...row.querySelectorAll("a")];
        for (const chipLink of chips) chipLink.hidden = !jobIds.has(jobIdOf(chipLink));
        hideIfEmpty(row, chips);
      }
      hideIfEmpty(part, rows);
    }
    hideIfEmpty(section, parts);
  }
}

// All the tables together are one stop of the Tab key, as a spreadsheet is. The arrow keys move within them.

let tabStop = null;

function moveTabStop(chipLink) {
  if (tabStop) tabStop.tabIndex = -1;
  tabStop = chipLink;
  if (tabStop) tabStop.tabIndex = 0;
}

const chipsIn = (holder) => [...(holder?.querySelectorAll("a.chip:not([hidden])") ?? [])];
const stepThrough = (items, item, step) => items[items.indexOf(item) + step];

/** Returns the chip that a key leads to, if any. */
function chipAfterKey(from, key) {
  const all = byId("suites");
  const row = from.closest("tr");
  const inRow = (step) => {
    const chips = chipsIn(stepThrough([...all.querySelectorAll("tbody tr:not([hidden])")], row, step));
    const column = from.parentNode.cellIndex;
    return chips.find((other) => other.parentNode.cellIndex >= column) ?? chips.at(-1);
  };
  const inSuite = (step) => {
    const shown = suiteSections.filter((section) => !section.hidden);
    return chipsIn(stepThrough(shown, from.closest(".suite"), step))[0];
  };
  const moves = {
    ArrowLeft: () => stepThrough(chipsIn(all), from, -1),
    ArrowRight: () => stepThrough(chipsIn(all), from, 1),
    ArrowUp: () => inRow(-1),
    ArrowDown: () => inRow(1),
    PageUp: () => inSuite(-1),
    PageDown: () => inSuite(1),
    Home: () => chipsIn(all)[0],
    End: () => chipsIn(all).at(-1),
  };
  return moves[key]?.();
}

function startGridKeys() {
  const all = byId("suites");
  // A browser would make a stop of each table that scrolls sideways. Moving to a chip scrolls it.
  for (const part of all.querySelectorAll(".part")) part.tabIndex = -1;
  all.addEventListener("focusin", ({ target }) => target.matches("a.chip") && moveTabStop(target));
  all.addEventListener("keydown", (event) => {
    if (!event.target.matches("a.chip") || event.altKey || event.metaKey) return;
    const next = chipAfterKey(event.target, event.key);
    if (!next) return;
    event.preventDefault();
    next.focus();
  });
}
