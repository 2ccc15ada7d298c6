// How to install a cell that passed. installs.py writes what this shows.

async function installation(cell) {
  const { steps, notes, lock, limits, constraints } = await loadValue(cell.install);
  const constraintsLink = element("a", { href: constraints }, "constraints file");
  const heading = paragraph(element("strong", {}, cell.name || "The one cell"), ` passed in ${cell.suite}. `, limits.join(" "));
  if (!steps) {
    const why = aside("It ran in an environment of its own, so there is no install line, only a ", constraintsLink, ".");
    return element("div", { className: "install" }, heading, why);
  }
  return element("div", { className: "install" },
    heading,
    steps.length === 1 ? command(steps[0].command) : numberedSteps(steps),
    aside("That makes the environment ./cell. ", notes.join(" ")),
    exactInstallation(lock, constraintsLink));
}

function numberedSteps(steps) {
  const items = steps.map((step) => element("li", {}, paragraph(step.title), command(step.command)));
  return element("ol", {}, items);
}

function exactInstallation(lock, constraintsLink) {
  const fileName = lock.path.split("/").pop();
  const download = element("a", { href: lock.path, download: fileName }, fileName);
  return folded("Exactly what was tested: the full lock",
    paragraph("Save ", download, " in an empty folder, and run this there:"),
    command(lock.command),
    aside("To hold an environment of your own to these versions, use the ", constraintsLink, "."));
}
