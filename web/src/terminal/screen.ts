// xterm.js, set up for output that is not trusted. It has no clipboard addon, so OSC 52 is ignored.
import { FitAddon } from "@xterm/addon-fit";
import { SearchAddon } from "@xterm/addon-search";
import { Unicode11Addon } from "@xterm/addon-unicode11";
import { WebLinksAddon } from "@xterm/addon-web-links";
import { Terminal } from "@xterm/xterm";

import { el } from "../dom";
import { clampCells, type Size } from "../protocol/frames";
import { CursorFollower } from "./cursor-follower";
import { ignoreHugeRepeats } from "./repeats";
import { colorsOn } from "./theme";

const ESCAPE = "\x1b";
const LABEL = "Terminal. Ctrl+Shift+Up leads to its tab, and Ctrl+Shift+Down to its buttons.";

export interface ScreenEvents {
  onInput(bytes: Uint8Array): void;
  onTitle(title: string): void;
  /** The space available to the screen may have changed. */
  onLayout(): void;
}

function openLink(event: MouseEvent, address: string): void {
  if ((event.ctrlKey || event.metaKey) && /^https?:\/\//i.test(address))
    window.open(address, "_blank", "noopener,noreferrer");
}

export class Screen {
  private readonly host = el("div", { class: "term-host" });
  readonly element = el("div", { class: "term-screen" }, this.host);
  readonly search = new SearchAddon();
  private readonly fitter = new FitAddon();
  private readonly terminal: Terminal;
  private readonly observer: ResizeObserver;
  /** Whether the user's keys go anywhere. If not, Tab moves the focus as it does elsewhere. */
  takesKeys = true;
  private follower?: CursorFollower;
  private isMuted = false;
  /** The next data is a key or a paste, which may begin with an escape just as an answer does. */
  private isFromUser = false;

  constructor(events: ScreenEvents) {
    // A link's text may differ from its address, so the address is shown.
    const hints = {
      hover: (_: MouseEvent, address: string) => {
        this.host.title = `${address}\nCtrl-click or ⌘-click to open`;
      },
      leave: () => {
        this.host.title = "";
      },
    };
    this.terminal = new Terminal({
      allowProposedApi: true,
      fontSize: 14,
      lineHeight: 1.15, // at 1, underscores are cut off in some fonts
      scrollback: 10_000,
      macOptionClickForcesSelection: true,
      linkHandler: { activate: openLink, ...hints },
    });
    const links = new WebLinksAddon(openLink, hints);
    for (const addon of [this.fitter, this.search, new Unicode11Addon(), links])
      this.terminal.loadAddon(addon);
    this.terminal.unicode.activeVersion = "11";
    ignoreHugeRepeats(this.terminal);
    this.terminal.attachCustomKeyEventHandler((event) => this.takesKeys || event.key !== "Tab");
    this.terminal.onKey(() => (this.isFromUser = true));
    this.terminal.onData((text) => {
      const isAnswer = this.isMuted && !this.isFromUser && text.startsWith(ESCAPE);
      this.isFromUser = false;
      if (text && !isAnswer) events.onInput(new TextEncoder().encode(text));
    });
    this.terminal.onBinary((text) => {
      events.onInput(Uint8Array.from(text, (byte) => byte.charCodeAt(0)));
    });
    this.terminal.onTitleChange((title) => {
      events.onTitle(title);
    });
    this.host.addEventListener("paste", this.onPaste, { capture: true });
    this.observer = new ResizeObserver(() => {
      events.onLayout();
      this.follower?.reveal();
    });
    this.observer.observe(this.element);
  }

  /** Returns whether the screen is visible. xterm.js can only be opened once it is. */
  show(): boolean {
    if (!this.host.clientWidth || !this.host.clientHeight) return false;
    if (!this.terminal.element) {
      this.terminal.options.fontFamily = getComputedStyle(this.element).fontFamily;
      this.applyTheme();
      this.terminal.open(this.host);
      this.terminal.textarea?.setAttribute("aria-label", LABEL);
    }
    return true;
  }

  applyTheme(): void {
    if (this.element.isConnected)
      this.terminal.options = colorsOn(getComputedStyle(this.element));
  }

  /** Fills the available space, and returns the size if the screen is visible. */
  fit(): Size | undefined {
    if (!this.show()) return undefined;
    this.fitter.fit();
    return { rows: this.terminal.rows, columns: this.terminal.cols };
  }

  /** Takes this size once the output so far is drawn. */
  follow({ rows, columns }: Size): void {
    this.enqueue("", () => {
      this.terminal.resize(clampCells(columns), clampCells(rows));
    });
  }

  /** For a screen that may be larger than its place. */
  keepCursorInSight(): void {
    this.follower = new CursorFollower(this.host, this.terminal);
  }

  /** With `isMuted`, queries in the output (for the cursor's position, say) get no answer. */
  write(bytes: Uint8Array, isMuted: boolean, drawn: () => void): void {
    if (isMuted) this.enqueue("", () => (this.isMuted = true));
    this.enqueue(bytes, () => {
      this.isMuted = false;
      drawn();
    });
  }

  /** A pipe's lines end with a bare line feed. */
  setPipe(isPipe: boolean): void {
    this.terminal.options.convertEol = isPipe;
  }

  echo(text: string): void {
    this.enqueue(text);
  }

  showCursor(isShown: boolean): void {
    this.enqueue(`${ESCAPE}[?25${isShown ? "h" : "l"}`);
  }

  /** Clears the screen, its history and its modes once the output so far is drawn. */
  reset(): void {
    this.enqueue(`${ESCAPE}c`);
  }

  copySelection(): void {
    // navigator.clipboard is missing from pages that are served without TLS.
    if (this.terminal.hasSelection()) document.execCommand("copy");
  }

  focus(): void {
    if (this.show()) this.terminal.focus();
  }

  dispose(): void {
    this.observer.disconnect();
    this.terminal.dispose();
  }

  private enqueue(data: string | Uint8Array, done?: () => void): void {
    // xterm.js parses on a timer, which a hidden page gets once a second or less: the command would
    // crawl. After a user's input, even of nothing, it parses at once.
    if (document.hidden) {
      this.terminal.options.scrollOnUserInput = false;
      this.terminal.input("");
      this.terminal.options.scrollOnUserInput = true;
    }
    this.terminal.write(data, done);
  }

  /** An escape in pasted text could close the paste's brackets, and have the rest run as typed. */
  private readonly onPaste = (event: ClipboardEvent): void => {
    const text = event.clipboardData?.getData("text/plain") ?? "";
    event.preventDefault();
    event.stopPropagation();
    this.isFromUser = true;
    this.terminal.paste(this.terminal.modes.bracketedPasteMode ? text.replaceAll(ESCAPE, "␛") : text);
  };
}
