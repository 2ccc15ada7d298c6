// What a search shows: for each fault, its cause, the versions that have it and its cure, and then the evidence.

const MOST_OPEN = 3;
const MOST_SHOWN = 12;
const MOST_RANGES = 6;
// Why a match may not be the reader's fault. search.js chooses among these.
const DOUBTS = {
  message: "Only the message matches, and other faults can give it too. Check the cause and the versions.",
  outside: "The message matches, but your versions aren't among those that are known to have this fault.",
  part: "Your text matches only a part of this error, so yours may be another fault.",
  name: "Your words occur in this fault's names or output. Yours may well be another fault.",
  log: "Your text is in the log of this failure, and may not be its cause.",
  versions: "This fault occurs with your versions. The rest of your text doesn't match it.",
};
const CAUSES = {
  error: "The harness or the machine failed. That says nothing of the libraries.",
  unsupported: "These versions can't be installed together, or can't use that GPU.",
};

/** Returns the cause, the affected versions and the cure of a known fault. */
function explanation(fault) {
  return factList([
    ["Cause", prose(fault.cause)],
    ["Affects", fault.affects.map((rule) => element("div", {}, prose(rule)))],
    ["Cure", element("strong", { className: "cure" }, prose(fault.cure))],
    ["Bug report", fault.source && outsideLink(fault.source)],
  ]);
}

/** Says in which versions some results failed, and beside which they passed. */
function rangesOf(listed) {
  const sentences = distinct(listed.filter(({ range }) => range).map(({ job, range }) => `${job.scenario} ${range}`));
  if (!sentences.length) sentences.push(...distinct(listed.map(({ job }) => job.cell.name || job.cell.suite)));
  const more = sentences.length - MOST_RANGES;
  const items = sentences.slice(0, MOST_RANGES).map((sentence) => element("li", {}, sentence));
  return element("ul", { className: "ranges" }, items, more > 0 && element("li", {}, `and ${more} more`));
}

/** A pass shows no more than its scenario checks. */
async function whatWasChecked(result) {
  const { about, standIn } = await loadValue(result.detail);
  return about && aside("What was checked: ", prose(about), " ", standIn && prose(standIn));
}

function answerBody({ fault, results: listed, doubt }) {
  const caution = doubt && element("p", { className: "doubt" }, DOUBTS[doubt]);
  if (!listed.length) return [caution, explanation(fault), aside("No scenario of this report reproduces it.")];
  const sorted = [...listed].sort((a, b) => troubleFirst(a, b) || b.job.cell.rank - a.job.cell.rank);
  const machines = distinct(listed.flatMap(({ job }) => job.tags)).filter(Boolean).join(", ");
  const evidence = folded(
    `Seen in ${counted(listed.length, "result")}${machines && ` (${machines})`}`,
    legendFor(listed), fault.known && rangesOf(listed), resultList(sorted, true),
  );
  if (!fault.known) {
    const cause = CAUSES[sorted[0].outcome] ?? "This report doesn't record one.";
    const cure = sorted[0].outcome !== "error" && whenLoaded(() => wayOut(sorted[0]));
    return [caution, factList([["Cause", cause], ["Affects", rangesOf(listed)], ["Cure", cure]]), evidence];
  }
  const avoidable = sorted.find((result) => cellsThatPass(result, fault.capability).some(hasPassed));
  const install = avoidable && folded(
    "Install versions that passed", whenLoaded(() => whatWasChecked(avoidable)), whenLoaded(() => wayOut(avoidable)),
  );
  return [caution, explanation(fault), install, evidence];
}

/** One fault. Its body is made only when it is opened, since that may load parcels. */
function answer(match, open) {
  const title = element("h3", {}, match.fault.known ? match.fault.title : element("samp", {}, match.fault.title));
  const card = element("details", { className: "answer", open }, element("summary", {}, title));
  if (match.fault.known) card.dataset.fault = match.fault.name;
  const makeBody = () => {
    if (card.open && card.children.length === 1) card.append(element("div", {}, answerBody(match)));
  };
  card.ontoggle = makeBody;
  makeBody();
  return card;
}

/** Returns what to show under the search box. */
function answers({ matches, versions, byVersionsAlone, results: matched }) {
  if (!matches.length && !matched.size) return nothingFound(versions);
  const sameMessage = matches.filter((match) => match.hasMessage).length;
  const opens = (match, position) => {
    if (match.hasMessage) return position < MOST_OPEN;
    // A cure in bold would look like an answer, where only a few words or a version led to it.
    return position === 0 && (match.doubt === "part" || !(match.fault.known || byVersionsAlone));
  };
  const cards = matches.slice(0, MOST_SHOWN).map((match, position) => answer(match, opens(match, position)));

  const subject = versions.length ? ` with ${versions.map(nameVersion).join(" and ")}` : "";
  let summary = `${counted(matches.length, "fault")} found.`;
  if (!sameMessage && matched.size) summary = `${counted(matched.size, "result")}${subject}: ${tally([...matched])}.`;
  if (byVersionsAlone) summary = `Only your versions match. ${summary}`;
  if (matches.length > MOST_SHOWN) summary += ` These are the first ${MOST_SHOWN}.`;
  const rows = matched.size > 0 && element("a", { href: "#results", className: "jump" }, "Go to the results");
  return [element("p", { className: "aside", id: "found" }, summary, " ", rows), cards];
}

function nothingFound(versions) {
  const neverRun = versions.filter((asked) => !report.cells.some((cell) => hasVersion(cell, asked)));
  const notes = neverRun.slice(0, MOST_OPEN).map((asked) => {
    const run = versionsIn(report.cells, asked.names[0]);
    return aside(`${nameVersion(asked)} wasn't run. These were: ${run.join(", ")}.`);
  });
  if (versions.length > 1 && !neverRun.length) {
    notes.push(aside(`${versions.map(nameVersion).join(" and ")} were each run, but not together.`));
  }
  return [element("p", { id: "found" }, "Nothing in this report matches that."), notes];
}

/** Offers the report's commonest errors, so that a reader sees what a search is for. */
function commonErrors() {
  const counts = new Map();
  for (const { outcome, reason, fault } of results) {
    const error = fault?.messages[0] ?? errorsIn(reason)[0];
    if (outcome === "fail") counts.set(error, (counts.get(error) ?? 0) + 1);
  }
  const commonest = [...counts].sort((a, b) => b[1] - a[1]).slice(0, MOST_OPEN);
  const items = commonest.map(([error]) => element("li", {}, link({ q: error }, element("code", {}, error))));
  return [aside("A whole traceback is fine. It stays in your browser."), element("ul", { className: "common" }, items)];
}
