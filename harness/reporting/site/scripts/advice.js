// Which versions to recommend: the way out of a failure, and the answer to "What should I install?".

const hasPassed = (cell) => "install" in cell;

/**
 * Returns the cells in which a failed scenario or test passed on the same kind of machine, and whose torch can use the
 * card that it needs. The nearest come first, and of equally near ones, the newest.
 */
function cellsThatPass(failure, capability) {
  const { cell, scenario, on } = failure.job;
  const isSameJob = (job) => job.scenario === scenario && job.cell.suite === cell.suite && job.on === on;
  const passes = results.filter((other) => other.outcome === "pass" && other.test === failure.test && isSameJob(other.job));
  const cells = distinct(passes.map((other) => other.job.cell));
  const serves = (other) => !capability || other.serves.includes(capability);
  const fitting = cells.filter((other) => serves(other) && !other.noCureFor.includes(failure.fault?.name));

  const differs = (other, name) => other.versions[name] !== cell.versions[name];
  const changedAxes = (other) => Object.keys(cell.axes).filter((axis) => other.axes[axis] !== cell.axes[axis]).length;
  const major = (other, name) => other.versions[name]?.split(".")[0];
  const majorSteps = (other) => Object.keys(cell.versions).filter((name) => major(other, name) !== major(cell, name)).length;
  // Another CUDA may need another driver, and another torch is a larger step than another library.
  return fitting.sort((a, b) =>
    differs(a, "cuda") - differs(b, "cuda")
    || differs(a, "torch") - differs(b, "torch")
    || changedAxes(a) - changedAxes(b)
    || majorSteps(a) - majorSteps(b)
    || b.rank - a.rank);
}

/** Says which versions avoid a failure. */
async function wayOut(failure) {
  const { capability, card } = await loadValue(failure.detail);
  const cells = cellsThatPass(failure, capability ?? failure.fault?.capability);
  const best = cells.find(hasPassed);
  if (best) return installation(best);
  if (cells.length) return aside(`It passes with ${cells[0].name}, but other scenarios of this suite don't.`);
  if (failure.fault) return aside("This suite has no other versions to recommend, so use the cure above.");
  return aside(`It passed with no other versions that were run${card ? ` and that a ${card} can use` : ""}.`);
}

/** Returns the packages that the report varies, besides torch. */
function libraries() {
  return distinct(report.cells.flatMap((cell) => cell.libraries));
}

/** Answers "What should I install?" with the newest cell that passed with the reader's CUDA and torch. */
function advice(state) {
  const versions = [];
  // Links may spell a CUDA as its variant, such as `cu117`.
  const cuda = state.get("have-cuda")?.replace(/^cu(\d+)(\d)$/, "$1.$2");
  if (cuda) versions.push({ names: ["cuda"], version: cuda });
  if (state.get("have-torch")) versions.push({ names: ["torch"], version: state.get("have-torch").split("+")[0] });
  const purpose = state.get("for");
  if (!versions.length && !purpose && report.cells.some((cell) => cell.versions.cuda || cell.versions.torch)) {
    return [aside("Choose what you have, and get the newest versions that passed with it.")];
  }

  const named = versions.map(nameVersion).join(" with ");
  const matching = report.cells.filter((cell) => hasAllVersions(cell, versions));
  if (!matching.length) return [paragraph(`${named} wasn't run.`), versions.map(whatRanWith)];
  const candidates = matching.filter((cell) => !purpose || cell.suite === purpose || cell.libraries.includes(purpose));
  const others = distinct(matching.filter(hasPassed).flatMap((cell) => cell.libraries));
  const elsewhere = others.length > 0 && aside(`With it, something passed for: ${others.join(", ")}.`);
  if (!candidates.length) return [paragraph(`${named || "Something"} was run, but not for ${purpose}.`), elsewhere];

  const passed = candidates.filter(hasPassed);
  if (!passed.length) {
    const seen = link({ q: [...versions.map(nameVersion), purpose ?? ""].join(" ").trim() }, "See what happened");
    const cells = new Set(candidates);
    const ran = results.filter((result) => cells.has(result.job.cell));
    const failures = ran.filter(wentWrong);
    const areOfTheSetUp = failures.length > 0 && failures.every(({ fault }) => fault?.affectsAny);
    return [
      paragraph(`That was run: ${tally(ran)}. Only versions that passed everything get an install line. `, seen, "."),
      areOfTheSetUp && aside("Each failure comes from how its scenario sets the machine up, and not from these versions."),
      elsewhere,
    ];
  }
  const best = newest(passed, purpose);
  return [whenLoaded(() => installation(best)), !purpose && others.length > 1 && elsewhere];
}

/** Says what one of the reader's two versions was run with. */
function whatRanWith(asked) {
  const other = asked.names[0] === "cuda" ? "torch" : "cuda";
  const partners = versionsIn(report.cells.filter((cell) => hasVersion(cell, asked)), other);
  const listed = nameVersion({ names: [other], version: partners.join(", ") });
  return partners.length > 0 && aside(`${nameVersion(asked)} was run with ${listed}.`);
}

/** Returns the cell to recommend. One whose versions fail in no suite comes first, and an earlier suite's on a tie. */
function newest(cells, library) {
  const compare = (a, b, name) => byVersion(b.versions[name] ?? "", a.versions[name] ?? "");
  const suites = distinct(cells.map((cell) => cell.suite));
  return [...cells].sort((a, b) =>
    a.disputed - b.disputed
    || compare(a, b, library)
    || compare(a, b, "torch")
    || suites.indexOf(a.suite) - suites.indexOf(b.suite)
    || b.rank - a.rank)[0];
}

/** Fills the menus of "What should I install?", and hides any that leaves no choice. */
function fillMenus(form) {
  const option = (value, label = value) => new Option(label, value);
  const group = (label, values) => values.length > 1 && element("optgroup", { label }, values.map((value) => option(value)));
  const suites = distinct(report.cells.map((cell) => cell.suite));
  const choices = {
    "have-cuda": versionsIn(report.cells, "cuda").map((release) => option(`cu${release.replace(".", "")}`, release)),
    "have-torch": versionsIn(report.cells, "torch").map((version) => option(version)),
    for: [group("library", libraries()), group("suite", suites.filter((suite) => !libraries().includes(suite)))],
  };
  for (const [name, options] of Object.entries(choices)) {
    const select = form.elements[name];
    select.append(...options.filter(Boolean));
    select.parentNode.hidden = select.options.length < 2;
  }
}
