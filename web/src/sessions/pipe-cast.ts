// The recording of a command that had no terminal, which the player cannot show by itself.
import { reveal } from "../command";
import { problem } from "../dialog";
import { el } from "../dom";

const SHOWN_INPUT_LENGTH = 256 * 1024;
// A pipe has none, and this stays readable in the room that the input leaves.
const SIZE = { width: 110, height: 20 };
const CUT_MARKER = "cut: ";

type CastEvent = [seconds: number, code: string, text: string];

/** Nothing echoed it. It is shown apart and as text, so that no output can wipe it away. */
function showInput(input: string): HTMLElement[] {
  if (!input) return [];
  const lines = input.slice(0, SHOWN_INPUT_LENGTH).split("\n").map(reveal);
  const title = input.length > SHOWN_INPUT_LENGTH ? "The start of the input; a download has all" : "Input";
  const text = el("pre", { class: "command proposal", tabindex: "0" }, lines.join("\n"));
  return [el("section", { "aria-label": "Input" }, el("h3", {}, title), text)];
}

/** The cast for the player, and what must be shown beside it. A terminal's is left as it is. */
export function adaptPipe(cast: string): { playable: string; beside: HTMLElement[] } {
  const headerEnd = cast.indexOf("\n");
  const header = JSON.parse(cast.slice(0, headerEnd)) as { tty?: boolean };
  if (header.tty !== false) return { playable: cast, beside: [] };
  const lines = cast.slice(headerEnd).split("\n").filter(Boolean);
  const events = lines.map((line) => JSON.parse(line) as CastEvent);
  const textsOf = (wanted: string) => events.filter(([, code]) => code === wanted).map(([, , text]) => text);
  const cuts = textsOf("m").filter((label) => label.startsWith(CUT_MARKER));
  const played = events.map(([seconds, code, text]) =>
    JSON.stringify([seconds, code, code === "o" ? text.replaceAll("\n", "\r\n") : text]),
  );
  return {
    playable: [JSON.stringify({ ...header, ...SIZE }), ...played].join("\n"),
    beside: [
      ...cuts.map((label) => problem(`Incomplete: ${label.slice(CUT_MARKER.length)}`)),
      ...showInput(textsOf("i").join("")),
    ],
  };
}
