// A terminal that only shows. It has the recording's rows and columns, and is scaled to its room.
import { Unicode11Addon } from "@xterm/addon-unicode11";
import { Terminal } from "@xterm/xterm";

import { el } from "../../dom";
import { type Size, clampCells } from "../../protocol/frames";
import { ignoreHugeRepeats } from "../../terminal/repeats";
import { colorsOn } from "../../terminal/theme";
import { dropScrolledOff } from "./flood";

/** Ends a sequence that is half written, and resets. xterm.js shows no cursor until it has had the
 * focus, or has switched screens. */
const RESET = "\x18\x1bc\x1b[?1049h\x1b[?1049l\x1b[?25h";

export class PlayerScreen {
  private readonly host = el("div");
  readonly element = el("div", { class: "player", role: "group", "aria-label": "Recorded screen" }, this.host);
  private readonly terminal = new Terminal({
    allowProposedApi: true,
    disableStdin: true,
    cursorInactiveStyle: "block",
    fontSize: 14,
    lineHeight: 1.15,
    scrollback: 0,
    logLevel: "off",
    linkHandler: { activate: () => undefined },
  });
  private readonly observer = new ResizeObserver(() => requestAnimationFrame(() => this.fit()));
  private tallestShape = Infinity;

  /** `element` must be in the page. */
  open(): void {
    const { terminal, host } = this;
    const style = getComputedStyle(this.element);
    terminal.options = { ...colorsOn(style), fontFamily: style.fontFamily };
    terminal.loadAddon(new Unicode11Addon());
    terminal.unicode.activeVersion = "11";
    ignoreHugeRepeats(terminal);
    terminal.open(host);
    // Keys, selecting and scrolling stay the browser's.
    if (terminal.textarea) terminal.textarea.disabled = true;
    for (const type of ["mousedown", "wheel", "contextmenu", "copy"]) {
      host.addEventListener(type, (event) => event.stopPropagation(), { capture: true, passive: true });
    }
    this.observer.observe(this.element);
    this.observer.observe(host);
  }

  async reset(size: Size, isPipe: boolean): Promise<void> {
    this.terminal.options.convertEol = isPipe;
    await this.write(RESET);
    this.resize(size);
  }

  resize({ columns, rows }: Size): void {
    this.terminal.resize(clampCells(columns), clampCells(rows));
  }

  write(text: string): Promise<void> {
    const { terminal } = this;
    const needed = dropScrolledOff(text, terminal.rows, terminal.options.convertEol ? "\n" : "\r\n");
    return new Promise((resolve) => terminal.write(needed, resolve));
  }

  dispose(): void {
    this.observer.disconnect();
    this.terminal.dispose();
  }

  private fit(): void {
    const { element, host } = this;
    const { offsetWidth: width, offsetHeight: height } = host;
    if (!width || !height) return;
    // The room never shrinks, or the controls under it would move with each resize.
    this.tallestShape = Math.min(this.tallestShape, width / height);
    element.style.aspectRatio = String(this.tallestShape);
    host.style.scale = String(Math.min(element.clientWidth / width, element.clientHeight / height));
  }
}
