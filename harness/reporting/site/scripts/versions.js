// Reading names and versions as people write them: `CUDA 11.6`, `cu116`, `pytorch_lightning==1.8.6`, `PyTorch v1.13`.

const withoutSeparators = (name) => name.toLowerCase().replace(/[-_. ]/g, "");
const literally = (character) => character.replace(/\W/, "\\$&");

/** Finds the names that this report has versions of, each followed by a version. */
const versionPattern = remembered(() => {
  const longestFirst = Object.keys(report.spellings).sort((a, b) => b.length - a.length);
  const names = longestFirst.map((spelling) => [...spelling].map(literally).join("[-_. ]?"));
  const between = "(?:[ \\t:=_-]|version|v|\\(e\\.g\\.[^)]*\\))*";
  const version = "\\d+(?:\\.\\d+)*(?:\\.?(?:a|b|rc|post|dev)\\d+)?";
  // After a dot or a slash, a name is part of a path, as in `train.py:12` or `/lib/python3.8/`.
  const before = "(?<![\\w./\\\\-])(?:(?:with|and|on|under) )?";
  return new RegExp(`${before}(${names.join("|")})${between}([<>!~]=?)? ?(${version})(?:\\.[x*])?`, "gi");
});

/** Splits a text into the versions that it names, and the rest. */
function readVersions(text) {
  const versions = [];
  const rest = text.replace(versionPattern(), (written, spelling, operator, number) => {
    const names = report.spellings[withoutSeparators(spelling)];
    const version = names[0] === "cuda" ? cudaRelease(number) : number;
    if (!version) return written;
    versions.push({ names, operator, version });
    return " ";
  });
  return { versions, rest };
}

/** Returns `11.6` for `116`, `11.6` or `11.6.55`. A device's number, as in `cuda:0`, gives nothing. */
function cudaRelease(number) {
  if (/^\d{3}$/.test(number)) return `${number.slice(0, 2)}.${number[2]}`;
  return number.match(/^(\d\d|\d(?=\.))(\.\d+)?/)?.[0];
}

/** Says whether a version is the one that was written, or in that series: 1.8.6 is a 1.8, and 1.11 is no 1.1. */
function isVersion(version, written) {
  if (!version) return false;
  return `${version}.0.0.`.startsWith(`${written}.`);
}

/** Returns a number below, at or above 0 as one release is older than, the same as or newer than another. */
function compareReleases(a, b) {
  const [first, second] = [a, b].map((version) => version.split(".").map((part) => parseInt(part, 10) || 0));
  const differences = [0, 1, 2, 3].map((position) => (first[position] ?? 0) - (second[position] ?? 0));
  return differences.find(Boolean) ?? 0;
}

/** Says whether a version meets a condition, such as `>=` 1.13. With no operator, it has to be that version. */
function meets(actual, { operator, version }) {
  if (!actual) return false;
  const isIt = isVersion(actual, version);
  const order = compareReleases(actual, version);
  const answers = {
    "<": order < 0,
    "<=": order <= 0,
    ">": order > 0,
    ">=": order >= 0,
    "!=": !isIt,
    "~=": order >= 0 && isVersion(actual, version.replace(/\.\d+$/, "")),
  };
  return answers[operator] ?? isIt;
}

const hasVersion = (cell, asked) => asked.names.some((name) => meets(cell.versions[name], asked));
const hasAllVersions = (cell, versions) => versions.every((asked) => hasVersion(cell, asked));

/** Says whether the versions that a reader names are `inside` those that a fault affects, `outside` them, or `unknown`. */
function standing(fault, versions) {
  const exact = versions.filter(({ operator }) => !operator);
  const judgeRule = (rule) => {
    const verdicts = Object.entries(rule).flatMap(([name, alternatives]) => {
      const meanings = report.spellings[withoutSeparators(name)] ?? [];
      const named = exact.filter(({ names }) => names.some((other) => meanings.includes(other)));
      const fits = ({ version }) => alternatives.some((conditions) => conditions.every((condition) => meets(version, condition)));
      return named.length ? [named.some(fits)] : [];
    });
    if (!verdicts.length) return "unknown";
    return verdicts.every(Boolean) ? "inside" : "outside";
  };
  const standings = (fault.rules ?? [{}]).map(judgeRule);
  return ["inside", "unknown"].find((word) => standings.includes(word)) ?? "outside";
}

const byVersion = (a, b) => a.localeCompare(b, "en", { numeric: true });
const nameVersion = ({ names, operator = "", version }) => `${names[0] === "cuda" ? "CUDA" : names[0]} ${operator}${version}`;

/** Returns the versions of a package that some cells have, oldest first. */
function versionsIn(cells, name) {
  return distinct(cells.map((cell) => cell.versions[name])).filter(Boolean).sort(byVersion);
}
