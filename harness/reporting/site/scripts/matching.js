// Comparing pasted text with an error message. Only words count, so paths, hosts, numbers and prefixes don't.

const isPath = (token) => /^["'(<[]?[~.]?\/|[\\/]\w.*[\\/]\w|\.(py|cc|cpp|cu|h|so)\b/.test(token.slice(0, 300));

/** Returns the runs of letters and digits in a text. */
function tokensOf(text) {
  return text.toLowerCase().match(/[\p{L}\d]+/gu) ?? [];
}

/** Returns the words of a text, without whatever differs between two machines that show one error. */
function wordsOf(text) {
  // Colour codes, and the line ends of a log that was itself quoted, as in JSON.
  const plain = text.replace(/\x1b?\[[\d;]*m(?![a-z])|\x1b\[[\d;]*m|\\n(?=[A-Z\s])/g, " ");
  const withoutPaths = plain.split(/\s+/).filter((token) => !isPath(token));
  return tokensOf(withoutPaths.join(" ")).filter((token) => !/\d/.test(token));
}

/** Returns each two neighbouring words. They keep enough of the order, and survive a prefix in the middle of a message. */
function pairsOf(words) {
  return new Set(words.slice(1).map((word, position) => `${words[position]} ${word}`));
}

const SHORTEST_MESSAGE = 3; // In words.

const pairsOfMessage = remembered((message) => {
  // Launchers and releases change an exception's class. It stays only where the rest says too little.
  const text = wordsOf(message.replace(/^[\w.]+: /, ""));
  if (text.length >= SHORTEST_MESSAGE) return pairsOf(text);
  return pairsOf(wordsOf(message.replace(/^(\w+\.)+(?=\w+:)/, "")));
});

const LEAST_SHARE = 0.6;

/**
 * Returns 1 if a text holds the whole of a message, or is nothing but the greater part of it. If it holds most of it, or
 * is a lesser part, returns less. Otherwise returns 0.
 */
function likeness(textPairs, message) {
  const messagePairs = pairsOfMessage(message);
  const shared = [...messagePairs].filter((pair) => textPairs.has(pair)).length;
  if (shared === 0) return 0;
  const ofMessage = shared / messagePairs.size;
  if (ofMessage === 1) return 1;
  // Two or three words in a row, such as `CUDA error`, are in any number of messages.
  if (shared === textPairs.size && shared >= 2) return ofMessage > 0.5 ? 1 : LEAST_SHARE;
  const share = shared / Math.min(messagePairs.size, textPairs.size);
  return shared >= 3 && share >= LEAST_SHARE ? share : 0;
}

/** Returns a text's tokens as one string, in which `includes` finds whole tokens in a row. */
const phraseOf = (text) => ` ${tokensOf(text).join(" ")} `;
