// How to install a cell that passed. installs.py writes what this shows.

async function installation(cell) {
  const { line, limits, constraints } = await loadValue(cell.install);
  return element("div", { className: "install" },
    element("p", {}, element("strong", {}, cell.name || "The one cell"), ` passed in ${cell.suite}.`),
    line ? command(line.replace(" && ", " &&\n")) : aside("It ran in an environment of its own, so there is no install line."),
    element("p", { className: "aside" }, line && "That makes the environment ./cell. ", limits.join(" "), " ",
      element("a", { href: constraints }, "Constraints file")));
}
