// From any pasted or typed text to the faults that it matches, best first, and to their results.

/** Returns every fault with its results: the known ones, and one for each other error that the report has. */
const allFaults = remembered(() => {
  const faults = new Map(report.faults.map((fault) => [fault, { ...fault, known: true, results: [] }]));
  const keyOf = remembered((reason) => wordsOf(reason).join(" "));
  for (const result of results.filter(wentWrong)) {
    const key = result.fault ?? keyOf(result.reason);
    if (!faults.has(key)) faults.set(key, { title: result.reason.split("\n")[0], messages: [], clues: [], results: [] });
    faults.get(key).results.push(result);
  }
  for (const fault of faults.values()) {
    fault.reasons = distinct(distinct(fault.results.map((result) => result.reason)).flatMap(errorsIn));
  }
  return [...faults.values()];
});

/** A reason may join several errors, and have a caveat on a line of its own. */
const errorsIn = (reason) => reason.split("\n")[0].split("; also: ");

// How well a message matches comes first. The rest only orders the faults that share one.
const POINTS = { message: 100, furtherMessage: 4, clue: 3, inside: 5, unknown: 0, outside: -8 };
// What else a known fault's scenario printed, such as a lost connection, can have any number of causes.
const WEIGHT_OF_SIDE_EFFECTS = 0.5;

function rate(fault, asked) {
  const ofMessages = fault.messages.map((message) => likeness(asked.pairs, message));
  const weight = fault.known ? WEIGHT_OF_SIDE_EFFECTS : 1;
  const ofReasons = fault.reasons.map((reason) => weight * likeness(asked.pairs, reason));
  const best = [...ofMessages, ...ofReasons].reduce((a, b) => Math.max(a, b), 0);
  if (best === 0) return null;

  let points = best * POINTS.message;
  points += ofMessages.filter((share) => share === 1).slice(1).length * POINTS.furtherMessage;
  const clues = fault.clues.filter((clue) => asked.phrase.includes(phraseOf(clue))).length;
  points += clues * POINTS.clue;
  const versions = standing(fault, asked.versions);
  points += POINTS[versions];

  let doubt = null;
  if (best < 1) doubt = "part";
  else if (versions === "outside") doubt = "outside";
  else if (fault.known && !clues && versions === "unknown") doubt = "message";
  return { fault, points, doubt, hasMessage: best === 1 };
}

/** A reader's versions may never have been run, and the fault can still be theirs. So they only narrow its results. */
function withVersionsIfAny(listed, versions) {
  const narrowed = listed.filter((result) => hasAllVersions(result.job.cell, versions));
  return narrowed.length ? narrowed : listed;
}

const cachedPhraseOf = remembered(phraseOf);

/** Returns the results that have all the versions, and each other word in a reason or a name. */
function resultsNamed({ versions, rest }) {
  const words = rest.split(/[\s,]+/).filter((word) => tokensOf(word).length);
  if (!words.length && !versions.length) return [];
  const tests = words.map((word) => {
    const bareVersion = word.match(/^v?(\d+\.\d\S*)$/)?.[1];
    const start = phraseOf(word).trimEnd();
    return ({ job, test, reason, fault }) => {
      if (bareVersion) return Object.values(job.cell.versions).some((version) => isVersion(version, bareVersion));
      const texts = [reason, test ?? "", job.scenario, job.cell.suite, job.cell.name, fault?.title ?? ""];
      return texts.some((text) => cachedPhraseOf(text).includes(start));
    };
  });
  return results.filter((result) => hasAllVersions(result.job.cell, versions) && tests.every((test) => test(result)));
}

/** Returns the failures whose logs hold a text's last line. The lines before it are what any log may hold. */
async function resultsLogging(text) {
  const line = text.trim().split("\n").at(-1);
  const words = wordsOf(line);
  // Beside a single word, a number is the point, and the words of logs have none.
  if (!words.length || (words.length === 1 && /\d/.test(line))) return [];
  const phrase = ` ${words.join(" ")} `;
  const failures = results.filter((result) => wentWrong(result) && result.log !== null);
  const holding = new Set();
  await Promise.all(distinct(failures.map((result) => result.log)).map(async (log) => {
    if ((await wordsOfLog(log)).includes(phrase)) holding.add(log);
  }));
  return failures.filter((result) => holding.has(result.log));
}

const wordsOfLogs = new Map();

async function wordsOfLog(reference) {
  if (!wordsOfLogs.has(reference)) wordsOfLogs.set(reference, ` ${wordsOf(await loadValue(reference)).join(" ")} `);
  return wordsOfLogs.get(reference);
}

/** Returns a match for each fault that has some of these results. Those with the most come first. */
function matchesAmong(listed, doubt) {
  const among = new Set(listed);
  const matches = allFaults().map((fault) => ({ fault, doubt, results: fault.results.filter((result) => among.has(result)) }));
  return matches.filter((match) => match.results.length).sort((a, b) => b.results.length - a.results.length);
}

/** Returns the `matches` of a text, best first, all the `results` that it leads to, and the `versions` that it names. */
async function search(text) {
  const { versions, rest } = readVersions(text);
  const asked = { versions, pairs: pairsOf(wordsOf(rest)), phrase: phraseOf(text) };
  const rated = allFaults().map((fault) => rate(fault, asked)).filter(Boolean);
  rated.sort((a, b) => b.points - a.points);
  const byMessage = rated.map((match) => ({ ...match, results: withVersionsIfAny(match.fault.results, versions) }));

  let others = resultsNamed({ versions, rest });
  let doubt = tokensOf(rest).length ? "name" : null;
  const hasNothing = () => !byMessage.length && !others.length;
  if (hasNothing()) {
    others = (await resultsLogging(rest)).filter((result) => hasAllVersions(result.job.cell, versions));
    doubt = "log";
  }
  // The other words may be those of a question, as in `Does lib 2.6 work with torch 2.8?`.
  const byVersionsAlone = hasNothing();
  if (byVersionsAlone) {
    others = resultsNamed({ versions, rest: "" });
    doubt = "versions";
  }
  const matched = new Set(byMessage.map((match) => match.fault));
  const matches = [...byMessage, ...matchesAmong(others, doubt).filter((match) => !matched.has(match.fault))];
  const all = new Set([...byMessage.flatMap((match) => match.results), ...others]);
  return { matches, versions, byVersionsAlone, results: all };
}
