// Plays a recording while it arrives.
import type { Api } from "../../api";
import { reveal } from "../../command";
import { problem } from "../../dialog";
import { el, fill, notice } from "../../dom";
import { type Session, explainRefusal } from "../session";
import { Cast, type CastEvent } from "./cast";
import { Controls } from "./controls";
import { readCast } from "./pages";
import { Playback } from "./playback";
import { PlayerScreen } from "./screen";

const MAX_MIB = 64;
const SHOWN_INPUT_LENGTH = 256 * 1024;
const CUT_MARKER = "cut: ";
const UNVERIFIED_MARKER = "unverified: ";

export const nothingRecorded = () => notice("Nothing to show", "This recording has no output.");

export class Player {
  private readonly cast = new Cast();
  private readonly screen = new PlayerScreen();
  private readonly playback = new Playback(this.cast, this.screen);
  private readonly controls = new Controls(this.playback);
  private readonly stage = el("div", { class: "stack" }, el("p", { class: "notice" }, "Loading the recording…"));
  private readonly warnings = el("div", { class: "stack" });
  private readonly unverified = el(
    "p",
    { role: "note", hidden: true },
    "Only the task's shim has reported some parts. The markers show which.",
  );
  /** Nothing echoed a pipe's input. It is shown apart and as text, so that no output can wipe it away. */
  private readonly input = el("section", { "aria-label": "Input" });
  private inputText = "";
  private isStarted = false;
  readonly element = el(
    "div",
    { class: "stack" },
    this.stage,
    this.warnings,
    this.unverified,
    this.controls.marksElement,
    this.input,
  );

  /** With a moment it waits there, and otherwise plays from the start. */
  constructor(
    private readonly session: Session,
    momentMs: number | undefined,
    private readonly stop: AbortSignal,
  ) {
    if (momentMs === undefined) this.playback.toggle();
    else this.playback.seek(momentMs);
  }

  get positionMs(): number {
    return Math.floor(this.playback.positionMs);
  }

  pause(): void {
    if (this.playback.isPlaying) this.playback.toggle();
  }

  /** `element` must be in the page. */
  async load(api: Api): Promise<void> {
    try {
      for await (const page of readCast(api, this.session, MAX_MIB, this.stop)) {
        for (const part of page.Missing ?? []) this.warnings.append(problem(`Incomplete: ${part}`));
        this.take(this.cast.add(page.Cast));
      }
    } catch (error) {
      this.warnings.append(problem(explainRefusal(error, "session-read")));
    }
    this.cast.isComplete = true;
    this.playback.refresh();
    if (this.isStarted) return;
    fill(this.stage, !this.warnings.hasChildNodes() && nothingRecorded());
    this.controls.marksElement.remove();
  }

  private take(events: CastEvent[]): void {
    const withCode = (wanted: string) => events.filter(({ code }) => code === wanted);
    for (const mark of withCode("m")) {
      this.controls.addMark(mark);
      if (mark.text.startsWith(UNVERIFIED_MARKER)) this.unverified.hidden = false;
      if (mark.text.startsWith(CUT_MARKER)) {
        this.warnings.append(problem(`Incomplete: ${mark.text.slice(CUT_MARKER.length)}`));
      }
    }
    if (this.cast.isPipe) this.addInput(withCode("i").map(({ text }) => text).join(""));
    if (!this.isStarted && withCode("o").length) this.start();
    this.playback.refresh();
  }

  private addInput(more: string): void {
    if (!more || this.inputText.length > SHOWN_INPUT_LENGTH) return;
    this.inputText += more;
    const lines = this.inputText.slice(0, SHOWN_INPUT_LENGTH).split("\n").map(reveal);
    const isCut = this.inputText.length > SHOWN_INPUT_LENGTH;
    fill(
      this.input,
      el("h3", {}, isCut ? "The start of the input; the text has all" : "Input"),
      el("pre", { class: "command proposal", tabindex: "0" }, lines.join("\n")),
    );
  }

  private start(): void {
    const { cast, controls, screen } = this;
    const { StartTime, EndTime } = this.session;
    const expectedMs = EndTime ? Date.parse(EndTime) - Date.parse(StartTime) : 0;
    this.isStarted = true;
    fill(this.stage, screen.element, controls.element);
    screen.open();
    controls.focus();
    const draw = () => controls.draw(Math.max(cast.loadedMs, cast.isComplete ? 0 : expectedMs));
    void this.playback.run(this.stop, draw).finally(() => screen.dispose());
  }
}
