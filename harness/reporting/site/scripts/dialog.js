// The dialog that shows one result, or the list of a job's tests.

const dialog = byId("result");
const heading = (text) => element("h3", {}, text);

function shellQuoted(word) {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`;
}

function historyList(stretches) {
  const items = [...stretches].reverse().map((stretch) => {
    const first = report.runs[stretch.first].when;
    const last = report.runs[stretch.last].when;
    const time = stretch.runs > 1 ? `${first} to ${last}, ${stretch.runs} runs` : first;
    const moved = element("span", { className: "aside" }, stretch.moved);
    return element("li", {}, chip(stretch), ` ${time}. `, moved, stretch.reason && element("samp", {}, stretch.reason));
  });
  return element("ul", { className: "notes history" }, items);
}

function packageTable(packages) {
  const row = (tag, texts) => element("tr", {}, texts.map((text) => element(tag, {}, text)));
  const head = element("thead", {}, row("th", ["package", "version", "build", "from"]));
  const body = element("tbody", {}, packages.map((fields) => row("td", fields)));
  const table = element("div", { className: "scroll", tabIndex: 0 }, element("table", {}, head, body));
  return folded(counted(packages.length, "package"), table);
}

/** Returns the install line of a cell that passed, or else the way out of a failure. */
function whatToInstall(result) {
  const { fault, job, outcome } = result;
  if (["fail", "flaky", "unsupported"].includes(outcome) && !hasPassed(job.cell)) {
    const cure = fault && [heading(fault.title), explanation(fault)];
    return [cure, heading("The way out"), whenLoaded(() => wayOut(result))];
  }
  return hasPassed(job.cell) && [heading("Install these versions"), whenLoaded(() => installation(job.cell))];
}

function reruns(result, detail) {
  const commands = detail.reruns.map(([where, parts]) => [
    where && paragraph(where),
    command(parts.join(`--test ${shellQuoted(result.test ?? "")}`)),
  ]);
  const needs = aside("This needs cumatrix, and a checkout of the project with its matrix file.");
  return element("div", { className: "rerun" }, heading("Run it again"), needs, commands);
}

function logOf(result, log) {
  const title = heading(result.test === null ? "Log" : "Log of the whole scenario");
  if (log === null) return [title, aside("The log isn't in this report.")];
  return [title, log ? block(log, "log") : aside("It printed nothing.")];
}

function whereItRan(result, detail) {
  const run = report.runs[detail.run];
  const cached = detail.cached ? " in an earlier run, and was cached" : "";
  const facts = factList([
    ["machine", `${run.machine}; ${run.system}; ${counted(run.cores, "core")}`],
    ["loaded", detail.loaded],
    ["run", `${run.when}, by cumatrix ${run.version}; it took ${result.seconds} s${cached}`],
    ["reported in", detail.source && outsideLink(detail.source)],
  ]);
  facts.classList.add("machine");
  return [heading("Where it ran"), facts];
}

async function resultDetails(result) {
  const { job, test } = result;
  const [detail, log, history] = await Promise.all([result.detail, result.log, result.history].map(loadValue));
  const packages = await loadValue(detail.packages);
  return [
    test !== null && paragraph(element("code", {}, test)),
    detail.about && paragraph(prose(detail.about)),
    paragraph(chip(result, job.on), " ", element("span", { className: "aside" }, meaningOf(result.kind))),
    legendOf(job.tags),
    detail.standIn && aside("The stand-in: ", prose(detail.standIn)),
    result.reason && block(result.reason, "reason"),
    whatToInstall(result),
    reruns(result, detail),
    logOf(result, log),
    history && [heading("History"), historyList(history)],
    whereItRan(result, detail),
    packages.length > 0 && packageTable(packages),
  ];
}

function showDialog(title, ...body) {
  const close = element("button", { type: "button", onclick: () => dialog.close() }, "Close");
  fill(dialog, [element("div", { className: "heading" }, element("h2", { id: "result-title" }, title), close), body]);
  if (!dialog.open) dialog.showModal();
  close.focus();
}

/** Opens the dialog on what the URL names, or closes it. */
function drawDialog(state) {
  if (!state.has("result")) return dialog.close();
  const job = jobs.get(state.get("result"));
  const namesOne = state.has("test") || state.has("whole");
  const result = namesOne ? job?.results.find(({ test }) => test === state.get("test")) : job?.results[0];
  if (!result) return showDialog("No such result", aside("This report doesn't have the result that the link names."));

  const title = `${job.cell.suite} / ${job.scenario}`;
  if (job.results.length > 1 && !namesOne) {
    const listed = [...job.results].sort(troubleFirst);
    return showDialog(title, paragraph(job.cell.name), legendFor(listed), resultList(listed, false));
  }
  return showDialog(title, paragraph(job.cell.name), whenLoaded(() => resultDetails(result)));
}

/** A log is read from its end. */
function startDialog() {
  const showEndOfLog = () => {
    const log = dialog.querySelector(".log:not(.scrolled)");
    log?.classList.add("scrolled");
    log?.scrollTo(0, log.scrollHeight);
  };
  new MutationObserver(showEndOfLog).observe(dialog, { childList: true, subtree: true });
}
