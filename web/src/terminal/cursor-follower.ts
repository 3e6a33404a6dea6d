// A guest's terminal has the owner's size, which may be more than fits. This scrolls to where the cursor is.
import type { Terminal } from "@xterm/xterm";

/** Cells that stay in sight past the cursor. */
const SPARE_COLUMNS = 4;

export class CursorFollower {
  private hasLookedAway = false;
  private ownScroll = "";

  constructor(
    private readonly host: HTMLElement,
    private readonly terminal: Terminal,
  ) {
    // So that the arrow keys can scroll it too.
    Object.assign(host, { tabIndex: 0, role: "group", ariaLabel: "The owner's screen" });
    host.addEventListener("scroll", () => {
      if (this.scroll !== this.ownScroll) this.hasLookedAway = !this.isInSight();
    });
    terminal.onRender(() => this.hasLookedAway || this.reveal());
    terminal.onKey(() => this.reveal());
  }

  reveal(): void {
    const { host } = this;
    const cell = this.cursorCell();
    if (!cell) return;
    host.scrollTop = Math.min(Math.max(host.scrollTop, Math.ceil(cell.bottom - host.clientHeight)), cell.top);
    // As far left as can be, where the prompt is.
    host.scrollLeft = cell.right + SPARE_COLUMNS * cell.width - host.clientWidth;
    this.ownScroll = this.scroll;
    this.hasLookedAway = false;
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

  private isInSight(): boolean {
    const { scrollLeft, scrollTop, clientWidth, clientHeight } = this.host;
    const cell = this.cursorCell();
    if (!cell) return true;
    const isLevel = cell.bottom > scrollTop && cell.top < scrollTop + clientHeight;
    return isLevel && cell.right > scrollLeft && cell.left < scrollLeft + clientWidth;
  }
}
