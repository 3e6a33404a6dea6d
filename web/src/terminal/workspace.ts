// Tabs of terminals, which outlive a reload of the page.
import "@xterm/xterm/css/xterm.css";
import "./terminal.css";

import { el } from "../dom";
import { TabStorage } from "../tab-storage";
import type { Mode } from "../protocol/frames";
import { type Caption, type Denial, Pane, type PaneState } from "./pane";
import { watchTheme } from "./theme";

export interface Target extends Caption {
  region: string;
  namespace: string;
  jobId: string;
  allocId: string;
  task: string;
}

export interface WorkspaceOptions {
  /** The API's root, ending in "/". */
  base: URL;
  token: () => string;
  /** The number of tabs has changed. */
  onChange: () => void;
  onDenied?: (denial: Denial) => void;
  /** Removes the listeners on the window, which would keep the token in memory. */
  signal?: AbortSignal;
}

interface Saved {
  owner: string;
  places: PaneState[];
  selected?: string;
}

const saved = new TabStorage<Saved>("orch.terminals");

export function hasSavedTerminals(): boolean {
  return !!saved.value?.places.length;
}

export class Workspace {
  private readonly tabs = el("div", {
    class: "term-tabs",
    role: "tablist",
    "aria-label": "Terminals",
  });
  private readonly wayOut = el("span", { class: "term-way-out" }, "Ctrl+Shift+↑ or ↓ leaves the terminal");
  private readonly head = el("div", { class: "term-head" }, this.tabs, this.wayOut);
  readonly element: HTMLElement = el("div", { class: "term-workspace" }, this.head);
  private readonly panes: Pane[] = [];
  private selected?: Pane;
  private owner = "";

  constructor(private readonly options: WorkspaceOptions) {
    const { signal } = options;
    addEventListener("beforeunload", this.onUnload, { signal });
    this.tabs.addEventListener("keydown", this.onTabKey);
    this.element.addEventListener("keydown", this.onShortcut, { capture: true });
    watchTheme(() => {
      for (const pane of this.panes) pane.screen.applyTheme();
    }, signal);
  }

  get count(): number {
    return this.panes.length;
  }

  /** An empty command is the task's shell. */
  open({ region, label, detail, ...task }: Target, command: string[]): void {
    const launch = { ...task, command };
    this.add({ region, label, detail, launch, sessionId: "", mode: "own" }).start();
    this.focus();
  }

  attach(region: string, sessionId: string, mode: Mode, caption: Caption): void {
    const pane = this.panes.find(
      ({ place }) => place.sessionId === sessionId && place.mode === mode,
    );
    if (pane) this.select(pane);
    if (!pane?.isAttached) (pane ?? this.add({ region, sessionId, mode, ...caption })).attach();
    this.focus();
  }

  /** Attaches to the terminals that `owner` had in this browser tab before a reload or suspend(), and
   * forgets any other owner's. It starts nothing. */
  restore(owner = ""): void {
    this.owner = owner;
    if (!saved.value || (saved.value.owner && saved.value.owner !== owner)) return this.save();
    const { places, selected } = saved.value;
    for (const place of places) this.add(place).attach();
    this.select(this.panes.find(({ place }) => place.sessionId === selected) ?? this.selected);
    this.focus();
  }

  /** Hangs up the sessions that are owned from here. */
  closeAll(): void {
    for (const pane of this.panes.splice(0)) pane.close();
    this.select(undefined);
    saved.value = undefined;
    this.options.onChange();
  }

  /** Takes the terminals off the page, and leaves their sessions waiting for restore(). */
  suspend(): void {
    for (const pane of this.panes.splice(0)) pane.suspend();
    this.selected = undefined;
    this.options.onChange();
  }

  focus(): void {
    this.selected?.screen.focus();
  }

  private add(place: PaneState): Pane {
    const pane = new Pane(place, {
      base: this.options.base,
      token: this.options.token,
      onPlaceChange: this.save.bind(this),
      onClose: this.close.bind(this),
      onDenied: this.options.onDenied,
    });
    pane.tab.addEventListener("click", () => {
      this.select(pane);
      this.focus();
    });
    this.panes.push(pane);
    this.tabs.append(pane.handle);
    this.element.append(pane.element);
    this.select(pane);
    this.options.onChange();
    return pane;
  }

  private close(pane: Pane): void {
    const at = this.panes.indexOf(pane);
    this.panes.splice(at, 1);
    pane.close();
    this.select(pane === this.selected ? (this.panes[at] ?? this.panes.at(-1)) : this.selected);
    this.focus();
    this.options.onChange();
  }

  private select(selected: Pane | undefined): void {
    this.selected = selected;
    for (const pane of this.panes) {
      pane.element.hidden = pane !== selected;
      pane.tab.ariaSelected = String(pane === selected);
      pane.tab.tabIndex = pane === selected ? 0 : -1;
    }
    selected?.handle.scrollIntoView({ block: "nearest", inline: "nearest" });
    this.save();
  }

  private step(from: Pane, by: number): void {
    this.select(this.panes.at((this.panes.indexOf(from) + by) % this.count));
  }

  private save(): void {
    const places = this.panes.filter((pane) => pane.canReturn).map((pane) => pane.place);
    saved.value = { owner: this.owner, places, selected: this.selected?.place.sessionId };
  }

  private readonly onUnload = (event: Event): void => {
    if (this.panes.some((pane) => pane.hasPendingInput)) event.preventDefault();
  };

  private readonly onTabKey = (event: KeyboardEvent): void => {
    if (!this.selected || event.altKey) return;
    if (event.key === "ArrowLeft") this.step(this.selected, -1);
    else if (event.key === "ArrowRight") this.step(this.selected, 1);
    else if (event.key === "Home") this.select(this.panes[0]);
    else if (event.key === "End") this.select(this.panes.at(-1));
    else if (event.key === "Delete") this.close(this.selected);
    else return;
    event.preventDefault();
    if (this.count) this.selected.tab.focus();
  };

  /** A terminal takes every other key, Tab included, so two of these lead out of it. */
  private readonly onShortcut = (event: KeyboardEvent): void => {
    const pane = this.selected;
    if (!pane || !event.ctrlKey || !event.shiftKey || event.altKey) return;
    const key = event.key.toLowerCase();
    if (key === "f") pane.finder.open();
    else if (key === "c") pane.screen.copySelection();
    else if (key === "arrowup") pane.tab.focus();
    else if (key === "arrowdown") pane.focusControls();
    else if (key === "arrowleft" || key === "arrowright") {
      if (event.target instanceof HTMLInputElement) return;
      this.step(pane, key === "arrowleft" ? -1 : 1);
      this.focus();
    } else return;
    event.preventDefault();
    event.stopPropagation();
  };
}
