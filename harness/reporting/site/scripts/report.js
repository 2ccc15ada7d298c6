// The report's data. contents.py writes it as data.js, and says what each position in its lists means.

const report = window.cumatrix;
const jobs = new Map();
const results = [];

function unpackReport() {
  const text = (position) => report.strings[position];
  for (const [id, cell, scenario, on, rows] of report.jobs) {
    const job = { id, cell: report.cells[cell], scenario: text(scenario), on: text(on) };
    job.tags = job.on.split(", ");
    job.results = rows.map(([test, outcome, kind, word, reason, expected, seconds, detail, log, history, fault, range]) => ({
      job, test, expected, seconds, detail, log, history,
      outcome: text(outcome),
      kind: text(kind),
      word: text(word),
      reason: text(reason),
      range: text(range),
      fault: report.faults[fault],
    }));
    jobs.set(id, job);
    for (const result of job.results) results.push(result);
  }
  report.parcel = (number, values) => arrivals.get(number)(values);
}

/** Sorts what is unexpected first, then failures, and passes last. */
function troubleFirst(a, b) {
  return a.expected - b.expected
    || (a.outcome !== "fail") - (b.outcome !== "fail")
    || (a.outcome === "pass") - (b.outcome === "pass");
}

const wentWrong = (result) => !["pass", "skip"].includes(result.outcome);

/** Counts some results by outcome. */
function tally(listed) {
  const outcomes = distinct(listed.map((result) => result.outcome));
  const counts = outcomes.map((outcome) => `${listed.filter((result) => result.outcome === outcome).length} ${outcome}`);
  const simulated = listed.filter(({ job }) => job.tags.includes("simulated")).length;
  return counts.join(", ") + (simulated ? ` (${simulated} on simulated GPUs)` : "");
}

const parcels = new Map();
const arrivals = new Map();

/** Returns the value that a reference points at, loading its parcel on first use. See parcels.py. */
async function loadValue(reference) {
  if (reference === null) return null;
  const number = Math.floor(reference / report.perParcel);
  if (!parcels.has(number)) parcels.set(number, loadParcel(number));
  const values = await parcels.get(number);
  return values[reference % report.perParcel];
}

function loadParcel(number) {
  return new Promise((resolve, reject) => {
    const giveUp = () => {
      parcels.delete(number); // So that it can be tried again.
      reject(new Error("A part of this report couldn't be loaded. Check your connection, or reload the page."));
    };
    // A file that is cut short loads, but never hands over its values.
    const onload = () => arrivals.has(number) && giveUp();
    arrivals.set(number, (values) => {
      arrivals.delete(number);
      resolve(values);
    });
    document.head.append(element("script", { src: report.parcels[number], onload, onerror: giveUp }));
  });
}

/** Returns a function that calls `compute` once for each argument. */
function remembered(compute) {
  const answers = new Map();
  return (argument) => {
    if (!answers.has(argument)) answers.set(argument, compute(argument));
    return answers.get(argument);
  };
}
