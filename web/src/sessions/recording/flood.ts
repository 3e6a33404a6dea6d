// Most of a long recording is text that scrolls by, and drawing it is what a seek would wait for.

/* eslint-disable no-control-regex */
const COLOURS = /\x1b\[[\d;:]*m/g;
/** Anything that may do more than print, set colours, or erase the rest of its line. */
const LASTING = /[\0-\x08\v\f\x0e-\x1a\x1c-\x1f\x80-\x9f]|\x1b(?!\[[\d;:]*m|\[K)/;

/** Output that leaves the same screen of `rows`, without the lines that would scroll off it. The
 * first screenful takes the cursor to the bottom, and the last replaces all that is there. */
export function dropScrolledOff(output: string, rows: number, newline: string): string {
  const lines = output.split(newline);
  const kept = rows + 1;
  if (lines.length <= 2 * kept) return output;
  const middle = lines.slice(kept, -kept).join(newline);
  if (LASTING.test(middle)) return output;
  const colours = middle.match(COLOURS)?.join("") ?? "";
  return [...lines.slice(0, kept), colours, ...lines.slice(-kept)].join(newline);
}
