// Commands as people type them. Quotes and backslashes group words; nothing is expanded.
import { el } from "./dom";

const PIECE = /(\s+)|'([^']*)'|"((?:[^"\\]|\\.)*)"|\\(.)|([^\s'"\\]+)|./gsu;

/** The arguments of `line`; none means the task's shell. Throws if a quote is left open. */
export function parseCommand(line: string): string[] {
  const words: string[] = [];
  let word: string | undefined;
  for (const [piece, space, single, double, escaped, plain] of line.matchAll(PIECE)) {
    if (space) {
      if (word !== undefined) words.push(word);
      word = undefined;
      continue;
    }
    const text = single ?? double?.replace(/\\(["\\$`])/g, "$1") ?? escaped ?? plain;
    if (text === undefined) {
      throw new Error(
        piece === "\\" ? "The command ends with a backslash." : `The command has an open ${piece}.`,
      );
    }
    word = (word ?? "") + text;
  }
  return word === undefined ? words : [...words, word];
}

function quote(word: string): string {
  if (/^[\p{L}\p{N}_@%+=:,./-]+$/u.test(word)) return word;
  return `'${word.replaceAll("'", "'\\''")}'`;
}

/** Spells out what could hide or reorder a part: controls, direction marks, runs of blanks. */
export function reveal(text: string): string {
  return text.replace(/[\p{C}\p{DI}]|[^\S ]|(?<= {8}) +/gu, (hidden) =>
    hidden.startsWith(" ")
      ? `⟨${hidden.length} more spaces⟩`
      : `⟨U+${(hidden.codePointAt(0) ?? 0).toString(16).toUpperCase().padStart(4, "0")}⟩`,
  );
}

export function showCommand(words: string[] | null): HTMLElement {
  if (!words?.length) return el("span", {}, "The task's shell");
  return el("code", { class: "command" }, reveal(words.map(quote).join(" ")));
}
