// The page's state, and what changes it. All of it is in the URL's fragment, so any view can be linked to.

const form = byId("controls");
const fields = [...form.elements].filter((field) => field.name);
const KEYS_OF_THE_DIALOG = ["result", "test", "whole"];
// Browsers refuse very long addresses. Of a longer paste, this much of each end is kept.
const LONGEST_END = 100_000;

const currentState = () => new URLSearchParams(location.hash.slice(1));

function without(state, names) {
  for (const name of names) state.delete(name);
  return state;
}

function go(state, how) {
  history[how](null, "", state.toString() ? `#${state}` : location.pathname + location.search);
  draw();
}

function showInFields(state) {
  for (const field of fields) {
    const value = state.get(field.name) ?? "";
    if (field.options && ![...field.options].some((option) => option.value === value)) field.add(new Option(value));
    if (field.value !== value) field.value = value;
  }
  const versionFilters = byId("versions");
  if ([...state.keys()].some((name) => name.startsWith("axis."))) versionFilters.open = true;
}

let searchedText = null;
let found = null;

/** Draws a search once, so that a change of filter doesn't fold its answers. */
function drawSearch(text) {
  if (text === searchedText) return;
  searchedText = text;
  found = null;
  const searchAndAnswer = async () => {
    const outcome = await search(text);
    if (text !== searchedText) return null; // The reader typed on while this waited for logs.
    found = outcome;
    filterGrids(currentState(), found.results);
    return answers(found);
  };
  fill(byId("hits"), text ? [whenLoaded(searchAndAnswer)] : commonErrors());
}

let drawnState = null;

function draw() {
  drawDialog(currentState());
  const state = without(currentState(), KEYS_OF_THE_DIALOG);
  if (state.toString() === drawnState) return;
  drawnState = state.toString();
  showInFields(state);
  fill(byId("advice"), advice(state));
  drawSearch(state.get("q")?.trim() ?? "");
  filterGrids(state, found?.results);
}

function takeFromField(field, how) {
  let text = field.value;
  if (text.length > 2 * LONGEST_END) text = `${text.slice(0, LONGEST_END)}\n${text.slice(-LONGEST_END)}`;
  const state = without(currentState(), [field.name]);
  if (text) state.set(field.name, text);
  go(state, how);
}

/** Makes a link within the page lead to the present state with its own keys added, also in a new tab. */
function completeLink(target) {
  const anchor = target.closest?.('a[href^="#"]:not(.jump)');
  if (!anchor) return null;
  anchor.dataset.adds ??= anchor.hash.slice(1);
  const state = without(currentState(), KEYS_OF_THE_DIALOG);
  for (const [name, value] of new URLSearchParams(anchor.dataset.adds)) state.set(name, value);
  anchor.setAttribute("href", `#${state}`);
  return state;
}

function followLink(event) {
  const jump = event.target.closest("a.jump");
  if (jump) {
    event.preventDefault(); // Its fragment would replace the state.
    byId(jump.hash.slice(1)).focus();
    byId(jump.hash.slice(1)).scrollIntoView();
    return;
  }
  const state = completeLink(event.target);
  if (!state || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const isNewSearch = state.get("q") !== currentState().get("q");
  go(state, "pushState");
  if (isNewSearch) byId("q").focus();
}

function start() {
  const status = byId("status");
  if (!report) {
    status.textContent = "The report's data couldn't be loaded, so search, filters and logs don't work. "
      + "Check your connection, and reload the page. The tables below are whole.";
    status.className = "card warning";
    return;
  }
  unpackReport();
  fillMenus(form);
  startGridKeys();
  startDialog();

  form.onsubmit = (event) => event.preventDefault();
  // The filters lie outside the form's element, so their events don't pass through it.
  for (const field of fields) field.oninput = () => takeFromField(field, field.options ? "pushState" : "replaceState");
  byId("clear").onclick = () => go(new URLSearchParams(), "pushState");
  dialog.onclose = () => {
    if (currentState().has("result") && !dialog.open) go(without(currentState(), KEYS_OF_THE_DIALOG), "replaceState");
  };
  document.addEventListener("click", followLink);
  for (const type of ["pointerdown", "focusin"]) document.addEventListener(type, ({ target }) => completeLink(target));
  addEventListener("hashchange", draw);

  status.hidden = true;
  // The reader may have pasted their error while the data was on its way.
  if (byId("q").value && !currentState().has("q")) takeFromField(byId("q"), "replaceState");
  else draw();
}

start();
document.body.ariaBusy = "false";
