// The line under a terminal that always tells its state.
import { el } from "../dom";
import type { Mode, Notice, Started } from "../protocol/frames";

const NOTICE_MS = 8000;
const PIPE_HINT = "No terminal. Ctrl-D ends the input.";
const ROLES: Record<Mode, string> = { own: "owner", write: "can type", watch: "watching" };
const LIVE: Record<Mode, string> = { own: "Live", write: "Joined", watch: "Watching" };

export class StatusBar {
  private readonly headline = el("strong", { class: "term-headline" });
  private readonly detail = el("span", { class: "term-detail" });
  private readonly roundTrip = el("span", { class: "term-rtt", title: "Round-trip time" });
  private readonly recorded = el("span", { class: "term-badge term-recorded" });
  private readonly company = el("span", { class: "term-badge term-company" });
  private readonly title = el("span", { class: "term-title" });
  private readonly actions = el("span", { class: "term-actions" });
  private readonly notice = el("div", { class: "term-notice", role: "status" });
  private noticeTimer?: number;
  /** A line of its own, which stays for as long as the session is shown. */
  readonly caveat = el("div", { class: "term-caveat", role: "note" });
  readonly element = el(
    "div",
    { class: "term-status" },
    el("span", { class: "term-state", role: "status" }, this.headline, this.detail),
    this.roundTrip,
    this.recorded,
    this.company,
    this.title,
    this.actions,
    this.notice,
  );

  /** Forgets what only a live connection knows. */
  show(headline: string, detail: string, actions: HTMLElement[]): void {
    this.headline.textContent = headline;
    this.detail.textContent = detail;
    this.roundTrip.textContent = this.company.textContent = this.recorded.textContent = "";
    const focused = this.actions.querySelector(":focus")?.textContent;
    this.actions.replaceChildren(...actions);
    if (focused) this.focus(focused);
  }

  showLive(started: Started, actions: HTMLElement[]): void {
    this.show(LIVE[started.Mode], started.Tty ? "" : PIPE_HINT, actions);
    if (started.Recorded)
      this.recorded.textContent = started.InputRecorded ? "Recorded, with keystrokes" : "Recorded";
    this.showCompany(started.Attached);
  }

  showRoundTrip(milliseconds: number): void {
    this.roundTrip.textContent = `${Math.max(milliseconds, 1).toFixed()} ms`;
  }

  showTitle(title: string): void {
    this.title.textContent = title.slice(0, 200);
  }

  showCaveat(text: string): void {
    this.caveat.textContent = text && `Warning: ${text}`;
  }

  showNotice({ Text, Attached, Recorded, Caveat }: Notice): void {
    if (Attached) this.showCompany(Attached);
    if (Recorded !== undefined) this.recorded.textContent = Recorded ? "Recorded" : "";
    if (!Text) return;
    if (Caveat) return this.showCaveat(Text);
    this.notice.textContent = Text;
    clearTimeout(this.noticeTimer);
    this.noticeTimer = window.setTimeout(() => (this.notice.textContent = ""), NOTICE_MS);
  }

  /** The button with that text, or else the first. Not an offer: a repeated Enter would take it. */
  private focus(text: string): void {
    const buttons = [...this.actions.querySelectorAll("button")];
    const same = buttons.find((each) => each.textContent === text);
    (same ?? buttons[0])?.focus();
  }

  private showCompany(attached: string[]): void {
    const names = attached.map((name) =>
      name.replace(/\((own|write|watch)\)$/, (_, mode: Mode) => `(${ROLES[mode]})`),
    );
    const text = names.length > 1 ? `${String(names.length)} attached: ${names.join(", ")}` : "";
    this.company.textContent = this.company.title = text;
  }
}
