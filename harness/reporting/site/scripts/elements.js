// Pieces of the page. Text from a report reaches the page only as text nodes.

const byId = (id) => document.getElementById(id);

/** Makes an element. Children that are false or empty are left out, so a caller can write `condition && child`. */
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

function fill(holder, children) {
  holder.replaceChildren(...children.flat(Infinity).filter(Boolean));
}

const distinct = (values) => [...new Set(values)];
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const paragraph = (...children) => element("p", {}, children);
const aside = (...children) => element("p", { className: "aside" }, children);
const block = (text, className = "") => element("pre", { tabIndex: 0, className }, text);

/** A link that adds to the page's state. See main.js. */
function link(state, ...children) {
  return element("a", { href: `#${new URLSearchParams(state)}` }, children);
}

function outsideLink(address) {
  return element("a", { href: address, rel: "noreferrer" }, address);
}

function folded(summary, ...children) {
  return element("details", {}, element("summary", {}, summary), children);
}

/** A list of names and values. Those with no value are left out. */
function factList(facts) {
  const present = facts.filter(([, value]) => value);
  const items = present.map(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);
  return element("dl", { className: "facts" }, items);
}

/** Text in which `backticks` mark code. */
function prose(text) {
  return text.split("`").map((part, position) => (position % 2 ? element("code", {}, part) : part));
}

function chip({ kind, word }, ranOn) {
  return element("span", { className: `chip ${kind}` }, word, ranOn && element("small", {}, ` ${ranOn}`));
}

const legendLines = (terms) => [...byId("legend").children].filter((line) => terms.includes(line.dataset.term));
const meaningOf = (term) => legendLines([term])[0].lastChild.textContent;

/** Repeats some of the legend, for a reader who hasn't come to it yet. */
function legendOf(terms) {
  return element("dl", { className: "legend" }, legendLines(terms).map((line) => line.cloneNode(true)));
}

const legendFor = (listed) => legendOf(distinct(listed.flatMap((result) => [result.kind, ...result.job.tags])));

/** A shell command with a button that copies it. */
function command(text) {
  const shown = block(text);
  const button = element("button", { type: "button" }, "Copy");
  button.onclick = async () => {
    getSelection().selectAllChildren(shown);
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected"; // There is no clipboard over plain HTTP.
    }
  };
  return element("div", { className: "command" }, shown, button);
}

/** A place for what has to wait for a parcel. It says that it is waiting, and why if it fails. */
function whenLoaded(load) {
  const holder = element("div", {});
  const attempt = async () => {
    fill(holder, [element("p", { className: "aside loading" }, "Loading…")]);
    try {
      fill(holder, [await load()]);
    } catch (error) {
      const retry = element("button", { type: "button", onclick: attempt }, "Try again");
      fill(holder, [element("p", { role: "alert" }, error.message, " ", retry)]);
    }
  };
  attempt();
  return holder;
}

const PAGE_LENGTH = 40;

/** A list of links to results, which grows by a page at each click on its button. */
function resultList(listed, withCell) {
  const list = element("ul", { className: "notes" });
  const extend = () => {
    const from = list.children.length;
    list.append(...listed.slice(from, from + PAGE_LENGTH).map((result) => resultLine(result, withCell)));
    if (from) list.children[from].querySelector("a").focus();
    if (from + PAGE_LENGTH >= listed.length) return;
    const button = element("button", { type: "button" }, `Show more of ${listed.length}`);
    button.onclick = () => {
      button.parentNode.remove();
      extend();
    };
    list.append(element("li", {}, button));
  };
  extend();
  return list;
}

function resultLine(result, withCell) {
  const { job, test } = result;
  const state = test === null ? { result: job.id, whole: 1 } : { result: job.id, test };
  const name = withCell ? `${job.cell.suite} / ${job.scenario} ${test ?? ""}`.trim() : test ?? job.scenario;
  const cellName = withCell && ` ${job.cell.name}`;
  const reason = result.reason && element("samp", {}, result.reason);
  return element("li", {}, chip(result, job.on), " ", link(state, name), cellName, reason);
}
