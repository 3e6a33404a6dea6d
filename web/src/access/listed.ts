// The commands that allow_exec lists, as choices. Each `*` or `**` is a field to fill in.
import { explain } from "../api";
import { parseCommand, showCommand } from "../command";
import { problem } from "../dialog";
import { type Child, el, field, fill, input, onSubmit } from "../dom";

type Run = (command: string[]) => void;

const isWildcard = (word: string) => word === "*" || word === "**";

function choice(pattern: string[], run: Run): HTMLElement {
  const blanks = pattern.map((word) => isWildcard(word) && input({ class: "input mono", required: word === "*" }));
  const fields = blanks.map(
    (blank, at) => blank && field(pattern[at] === "*" ? `Argument ${at}, for the *` : "Further arguments (optional)", blank),
  );
  const outcome = el("div");
  const submit = el("button", { class: "button choice" }, showCommand(pattern), el("b", {}, "Run"));
  const form = el("form", { class: "listed" }, submit, ...fields, outcome);
  const wordsAt = (word: string, at: number) => {
    const blank = blanks[at];
    if (!blank) return [word];
    return word === "*" ? [blank.value] : parseCommand(blank.value);
  };
  onSubmit(form, () => {
    try {
      run(pattern.flatMap(wordsAt));
    } catch (error) {
      fill(outcome, problem(explain(error)));
    }
  });
  return form;
}

export function listedCommands(heading: string, patterns: string[][] | null, run: Run): Child {
  return !!patterns?.length && el("section", {}, el("h3", {}, heading), ...patterns.map((each) => choice(each, run)));
}
