// Renders a reply with its tokens coloured by drafter. It supports fenced code, headings, `code` and **bold**, and
// shows other Markdown as text. That includes links and images, so a reply cannot make the page load anything.

import { element, makeCopyButton } from "./dom.js";

export function tokenSpan(by, text) {
  const span = element("span", {}, text);
  span.dataset.by = by;
  return span;
}

// Splits `text` into blocks {kind, start, end}, where kind is "p", "h3" or "pre". An unclosed fence runs to the end.
function findBlocks(text) {
  const blocks = [];
  let open = null;
  let start = 0;
  for (const line of text.split("\n")) {
    const end = start + line.length;
    const fence = /^\s*(`{3,})([^`]*)$/.exec(line);
    const heading = /^#{2,6} +/.exec(line); // a single # is more often a comment in code that has no fence
    if (open?.kind === "pre") {
      const closes = fence && fence[1].length >= open.ticks && fence[2].trim() === "";
      if (closes) open = null;
      else if (line !== "") open.end = end;
    } else if (fence) {
      open = { kind: "pre", start: end + 1, end: end + 1, ticks: fence[1].length, language: fence[2].trim() };
      blocks.push(open);
    } else if (heading) {
      open = null;
      blocks.push({ kind: "h3", start: start + heading[0].length, end });
    } else if (line.trim() === "") {
      open = null;
    } else if (open) {
      open.end = end;
    } else {
      open = { kind: "p", start, end };
      blocks.push(open);
    }
    start = end + 1;
  }
  return blocks;
}

export class Prose {
  #container;
  #markdown;
  // Identifies the rendered blocks. Unchanged ones are not redrawn, so their text can be selected during streaming.
  #keys = [];
  #text = "";
  #tokens = [];
  #offset = -1;

  constructor(container, markdown) {
    this.#container = container;
    this.#markdown = markdown;
  }

  // `text` is the part of the tokens' joined texts that begins at `offset`. With -1 it is shown without colours.
  show(text, tokens, offset) {
    this.#text = text;
    this.#tokens = tokens;
    this.#offset = offset;
    const blocks = this.#markdown ? findBlocks(text) : [{ kind: "p", start: 0, end: text.length }];
    const keys = blocks.map((block) => [block.kind, block.start, block.end, block.language, offset].join());
    let kept = 0;
    while (kept < keys.length && keys[kept] === this.#keys[kept]) ++kept;
    while (this.#container.children.length > kept) this.#container.lastElementChild.remove();
    this.#container.append(...blocks.slice(kept).map((block) => this.#block(block)));
    this.#keys = keys;
  }

  #block({ kind, start, end, language }) {
    if (kind !== "pre") {
      return element(kind, { dir: "auto" }, this.#markdown ? this.#inline(start, end) : this.#paint(start, end));
    }
    const code = element("code", {}, this.#paint(start, end));
    const copy = makeCopyButton(element("button", { type: "button" }, "Copy"), () => code.textContent);
    const caption = element("figcaption", {}, element("span", {}, language || "code"), copy);
    return element("figure", {}, caption, element("pre", { tabIndex: 0 }, code));
  }

  #inline(start, end) {
    const nodes = new DocumentFragment();
    let done = start;
    for (const match of this.#text.slice(start, end).matchAll(/`[^`\n]+`|(?<![\w*])\*\*[^\s*][^*\n]*\*\*/g)) {
      const [tag, marks] = match[0].startsWith("`") ? ["code", 1] : ["strong", 2];
      const from = start + match.index;
      const to = from + match[0].length;
      nodes.append(this.#paint(done, from), element(tag, {}, this.#paint(from + marks, to - marks)));
      done = to;
    }
    nodes.append(this.#paint(done, end));
    return nodes;
  }

  // Makes a span for each run of tokens that one drafter guessed in one pass. Leading white space stays outside the
  // span, so that the highlight does not touch the previous word.
  #paint(start, end) {
    const segments = this.#offset < 0 ? [{ by: "target", from: start, to: end }] : this.#segments(start, end);
    const nodes = new DocumentFragment();
    for (const { by, from, to } of segments) {
      const text = this.#text.slice(from, to);
      const marked = text.trimStart() || text;
      nodes.append(text.slice(0, text.length - marked.length), tokenSpan(by, marked));
    }
    return nodes;
  }

  #segments(start, end) {
    const segments = [];
    for (const token of this.#tokens) {
      const from = Math.max(start, token.start - this.#offset);
      const to = Math.min(end, token.end - this.#offset);
      if (from >= end) break;
      if (from >= to) continue;
      const last = segments.at(-1);
      if (last?.by === token.by && last.round === token.round) last.to = to;
      else segments.push({ by: token.by, round: token.round, from, to });
    }
    return segments;
  }
}
