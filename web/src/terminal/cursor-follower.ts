// A guest's terminal has the owner's size, which may be more than fits. This scrolls to where the cursor is.
import type { Terminal } from "@xterm/xterm";

/** Cells that stay in sight past the cursor. */
const SPARE_COLUMNS = 4;

export class CursorFollower {
  private hasLookedAway = false;
  private ownScroll = "";
  /** Where the cursor first stood in its line, after the margin: at a shell, the end of the prompt. */
  private arrival = { line: 0, column: 0 };

  constructor(
    private readonly host: HTMLElement,
    private readonly terminal: Terminal,
  ) {
    // So that the arrow keys can scroll it too.
    Object.assign(host, { tabIndex: 0, role: "group", ariaLabel: "The owner's screen" });
    host.addEventListener("scroll", () => {
      if (this.scroll !== this.ownScroll) this.hasLookedAway = host.scrollLeft > 0 || !this.isLineInSight();
    });
    terminal.onRender(() => this.hasLookedAway || this.reveal());
    terminal.onKey(() => this.reveal());
  }

  reveal(): void {
    const { host } = this;
    const cell = this.cursorCell();
    if (!cell) return;
    host.scrollTop = Math.min(Math.max(host.scrollTop, Math.ceil(cell.bottom - host.clientHeight)), cell.top);
    // Output begins at the left, so only typing leads away from there, and a long prompt does not.
    host.scrollLeft = this.hasMovedInLine() ? cell.right + SPARE_COLUMNS * cell.width - host.clientWidth : 0;
    this.ownScroll = this.scroll;
    this.hasLookedAway = false;
  }

  private hasMovedInLine(): boolean {
    const { baseY, cursorY, cursorX: column } = this.terminal.buffer.active;
    const line = baseY + cursorY;
    // With a full history the line's number stays, so a return to the left counts as a new line too.
    if (line !== this.arrival.line || !this.arrival.column || column < this.arrival.column)
      this.arrival = { line, column };
    return column > this.arrival.column;
  }

  private get scroll(): string {
    return `${this.host.scrollLeft} ${this.host.scrollTop}`;
  }

  private cursorCell(): DOMRect | undefined {
    const { rows, cols, buffer } = this.terminal;
    const screen = this.host.querySelector(".xterm-screen");
    if (!screen?.clientHeight) return undefined;
    const [width, height] = [screen.clientWidth / cols, screen.clientHeight / rows];
    return new DOMRect(buffer.active.cursorX * width, buffer.active.cursorY * height, width, height);
  }

  private isLineInSight(): boolean {
    const { scrollTop, clientHeight } = this.host;
    const cell = this.cursorCell();
    return !cell || (cell.bottom > scrollTop && cell.top < scrollTop + clientHeight);
  }
}
