// A player's buttons and seek bar, and the recording's markers.
import { reveal } from "../../command";
import { button, el, fill } from "../../dom";
import { showOffset } from "../../time";
import type { CastEvent } from "./cast";
import type { Playback } from "./playback";

const SPEEDS = [0.5, 1, 2, 4, 8, 16];
const KEY_STEPS_MS: Record<string, number> = { ArrowLeft: -5000, ArrowRight: 5000, ArrowDown: -5000, ArrowUp: 5000 };
const MAX_MARKS = 500;

function setText(element: HTMLElement, text: string): void {
  if (element.textContent !== text) fill(element, text);
}

export class Controls {
  private readonly toggle = button("Pause", () => this.playback.toggle(), "primary");
  private readonly bar = el("input", { type: "range", "aria-label": "Position", min: "0", value: "0" });
  private readonly ticks = el("div", { class: "player-ticks" });
  private readonly track = el("div", { class: "player-track" }, this.ticks, this.bar);
  private readonly clock = el("span", { class: "player-clock", role: "timer" });
  readonly element = el("div", { class: "player-controls" }, this.toggle, this.track, this.clock);
  readonly marksElement = el("div", { class: "player-marks", role: "group", "aria-label": "Markers" });
  private readonly marks: { ms: number; element: HTMLElement }[] = [];
  private currentMark: HTMLElement | undefined;

  constructor(private readonly playback: Playback) {
    const speeds = SPEEDS.map((each) => el("option", { value: String(each), selected: each === 1 }, `${each}×`));
    const speed = el("select", { class: "input", "aria-label": "Speed" }, ...speeds);
    const skip = el("input", { type: "checkbox" });
    speed.addEventListener("change", () => (playback.speed = Number(speed.value)));
    skip.addEventListener("change", () => (playback.skipsIdle = skip.checked));
    this.bar.addEventListener("input", () => playback.seek(this.bar.valueAsNumber));
    for (const control of [this.toggle, this.bar] as HTMLElement[]) control.addEventListener("keydown", this.onKey);
    this.element.append(speed, el("label", {}, skip, "Skip idle time"));
  }

  focus(): void {
    this.toggle.focus({ preventScroll: true });
  }

  addMark({ ms, text }: CastEvent): void {
    if (this.marks.length === MAX_MARKS) {
      if (!this.marksElement.querySelector("p")) this.marksElement.append(el("p", {}, "The text has the later markers."));
      return;
    }
    const element = button(`${showOffset(ms)} ${reveal(text)}`, () => this.playback.seek(ms));
    this.marks.push({ ms, element });
    this.marksElement.append(element);
    this.ticks.append(el("i", { style: `--at: ${ms}` }));
  }

  draw(lengthMs: number): void {
    const { positionMs, isPlaying, isSeeking } = this.playback;
    const place = `${showOffset(positionMs)} / ${showOffset(lengthMs)}`;
    setText(this.toggle, isPlaying ? "Pause" : "Play");
    setText(this.clock, isSeeking ? "Seeking…" : place);
    this.bar.max = String(lengthMs);
    this.bar.valueAsNumber = positionMs;
    this.bar.setAttribute("aria-valuetext", place);
    this.ticks.style.setProperty("--length", String(lengthMs || 1));
    const mark = this.marks.findLast(({ ms }) => ms <= positionMs)?.element;
    if (mark === this.currentMark) return;
    this.currentMark?.removeAttribute("aria-current");
    this.currentMark = mark;
    mark?.setAttribute("aria-current", "true");
    if (mark && !this.marksElement.matches(":hover, :focus-within")) this.marksElement.scrollTop = mark.offsetTop;
  }

  private readonly onKey = (event: KeyboardEvent): void => {
    const stepMs = KEY_STEPS_MS[event.key];
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (stepMs) this.playback.seek(this.playback.positionMs + stepMs);
    else if (event.key === " " && event.target === this.bar) this.playback.toggle();
    else return;
    event.preventDefault();
  };
}
