// A recording as text, a part at a time.
import type { Api } from "../../api";
import { problem } from "../../dialog";
import { button, el, fill } from "../../dom";
import { type Session, explainRefusal } from "../session";
import { type TextPlace, readText } from "./pages";
import { nothingRecorded } from "./player";

/** A part is whole pages, and at least this long unless it is the last. */
const PART_LENGTH = 64 * 1024;

/** The lines of the first second that has any, from the moment's on: where they start and end. */
function findMoment(text: string, momentMs: number): [number, number] | undefined {
  let found: { start: number; second: number } | undefined;
  for (const { 1: hours, 2: minutes, 3: seconds, index } of text.matchAll(/(?<=^|\n)(\d+):(\d\d):(\d\d) /g)) {
    const second = (Number(hours) * 60 + Number(minutes)) * 60 + Number(seconds);
    if (found && second !== found.second) return [found.start, index];
    if (!found && second >= Math.floor(momentMs / 1000)) found = { start: index, second };
  }
  return found && [found.start, text.length];
}

export class Transcript {
  private readonly text = el("pre", { class: "transcript", tabindex: "0", role: "region", "aria-label": "Transcript" });
  private readonly warnings = el("div", { class: "stack" });
  private readonly status = el("span", { role: "status" });
  private readonly earlier = button("Earlier", () => void this.show(this.part - 1));
  private readonly later = button("Later", () => void this.show(this.part + 1));
  private readonly pager = el("div", { class: "actions" }, this.status, this.earlier, this.later);
  readonly element = el("div", { class: "stack" }, this.text, this.warnings, this.pager);
  /** Where each part starts, as far as that is known. */
  private readonly starts: TextPlace[] = [{ NextCursor: "", Screen: "" }];
  private part = 0;

  constructor(
    private readonly api: Api,
    private readonly session: Session,
    private readonly stop: AbortSignal,
  ) {}

  /** With a moment, it reads on to the part that has it. */
  async show(part: number, momentMs?: number): Promise<void> {
    this.earlier.disabled = this.later.disabled = true;
    this.text.focus({ preventScroll: true });
    try {
      for (; ; part++) {
        fill(this.status, `Loading part ${part + 1}…`);
        const text = await this.read(part);
        const marked = momentMs === undefined ? undefined : findMoment(text, momentMs);
        if (momentMs !== undefined && !marked && this.starts[part + 1]) continue;
        this.part = part;
        this.draw(text, marked);
        break;
      }
    } catch (error) {
      fill(this.warnings, problem(explainRefusal(error, "session-read")));
    }
    this.earlier.disabled = this.part === 0;
    this.later.disabled = !this.starts[this.part + 1];
    this.pager.hidden = this.starts.length === 1;
    fill(this.status, `Part ${this.part + 1}`);
  }

  private async read(part: number): Promise<string> {
    let place = this.starts[part];
    let text = "";
    fill(this.warnings);
    while (place && text.length < PART_LENGTH) {
      const { Text, Missing, NextCursor, Screen } = await readText(this.api, this.session, place, this.stop);
      text += Text;
      this.warnings.append(...(Missing ?? []).map((each) => problem(`Incomplete: ${each}`)));
      place = NextCursor ? { NextCursor, Screen } : undefined;
    }
    if (place) this.starts[part + 1] = place;
    return text;
  }

  private draw(text: string, [start, end] = [0, 0]): void {
    if (!text && this.part === 0) return fill(this.element, nothingRecorded());
    const mark = end > start && el("mark", {}, text.slice(start, end));
    fill(this.text, text.slice(0, start), mark, text.slice(end));
    this.text.scrollTop = mark ? mark.offsetTop - this.text.clientHeight / 3 : 0;
  }
}
