// One tab: a screen, the session behind it, and its state.
import { el } from "../dom";
import { Caller, type CallerEvents, type Ending, newId } from "../protocol/caller";
import type { Mode, Size, Started } from "../protocol/frames";
import { barButton } from "./button";
import { Copier } from "./copier";
import { explain } from "./ending";
import { Finder } from "./finder";
import { Screen } from "./screen";
import { StatusBar } from "./status-bar";

/** All that is needed to come back after a reload. It holds no secret. */
export interface PaneState {
  region: string;
  sessionId: string;
  mode: Mode;
  label: string;
  /** What was run, if it was started from here. */
  launch?: { namespace: string; allocId: string; task: string; command: string[] };
}

export interface PaneOptions {
  base: URL;
  token: () => string;
  onPlaceChange: () => void;
  onClose: (pane: Pane) => void;
}

export class Pane {
  readonly element: HTMLElement;
  /** The tab, with the button that closes it. */
  readonly handle: HTMLElement;
  readonly tab: HTMLButtonElement;
  readonly screen: Screen;
  readonly finder: Finder;
  private readonly status = new StatusBar();
  private readonly copier: Copier;
  private readonly findButton: HTMLElement;
  private caller?: Caller;
  private size?: Size;
  /** Whether the session of `place` has been started. */
  private exists = false;

  constructor(
    readonly place: PaneState,
    private readonly options: PaneOptions,
  ) {
    this.screen = new Screen({
      onInput: (bytes) => this.caller?.write(bytes),
      onTitle: this.status.showTitle.bind(this.status),
      onLayout: this.layOut.bind(this),
    });
    this.finder = new Finder(this.screen);
    this.findButton = barButton("Find", "Ctrl+Shift+F", this.finder.open.bind(this.finder));
    this.copier = new Copier(this.screen.focus.bind(this.screen));
    const id = `term-${newId()}`;
    this.element = el(
      "div",
      { class: "term-pane", id, role: "tabpanel", "aria-label": place.label },
      this.screen.element,
      this.finder.element,
      this.copier.element,
      this.status.caveat,
      this.status.element,
    );
    this.copier.takeDrops(this.element);
    this.tab = el(
      "button",
      { type: "button", role: "tab", "aria-controls": id, title: place.label },
      el("span", {}, place.label),
    );
    const hint = place.mode === "own" ? "Close and hang up" : "Close";
    const closer = barButton("×", `${hint} (Delete)`, options.onClose.bind(null, this));
    closer.ariaLabel = `${hint}: ${place.label}`;
    closer.tabIndex = -1;
    this.handle = el("div", { class: "term-tab", role: "presentation" }, this.tab, closer);
  }

  get isAttached(): boolean {
    return this.caller !== undefined;
  }

  get hasPendingInput(): boolean {
    return this.copier.isBusy || (this.caller?.hasPendingInput ?? false);
  }

  /** Runs the place's command in a new session. */
  start(allowRestart = false): void {
    const { launch } = this.place;
    if (!launch) return;
    this.place.sessionId = newId();
    const exec = {
      Namespace: launch.namespace,
      AllocID: launch.allocId,
      Task: launch.task,
      Cmd: launch.command,
      Tty: true,
      Term: "xterm-256color",
    };
    this.connect(exec, allowRestart);
  }

  attach(): void {
    this.connect(undefined, false);
  }

  close(): void {
    this.caller?.leave();
    this.copier.cancel();
    this.screen.dispose();
    this.element.remove();
    this.handle.remove();
  }

  private connect(exec: Record<string, unknown> | undefined, allowRestart: boolean): void {
    const { region, sessionId, mode } = this.place;
    const { base, token } = this.options;
    this.screen.reset();
    this.status.showTitle("");
    this.setState("connecting");
    this.status.show("Connecting…", "", []);
    this.status.showCaveat("");
    this.exists = !exec;
    const options = { base, token: token(), region, sessionId, mode, exec, allowRestart };
    this.caller = new Caller(options, this.events());
    this.size = undefined;
    this.layOut();
    this.options.onPlaceChange();
  }

  private events(): CallerEvents {
    return {
      onStarted: this.onStarted.bind(this),
      // The owner's terminal answers queries. A guest's answer would be a second one.
      onOutput: (bytes, isReplay, drawn) => {
        this.screen.write(bytes, isReplay || this.place.mode !== "own", drawn);
      },
      onResize: this.screen.follow.bind(this.screen),
      onNotice: this.status.showNotice.bind(this.status),
      onRoundTrip: this.status.showRoundTrip.bind(this.status),
      onReconnecting: () => {
        this.setState("reconnecting");
        this.status.show("Reconnecting…", "The command keeps running.", [this.findButton]);
      },
      onEnded: this.onEnded.bind(this),
    };
  }

  private setState(state: string): void {
    this.element.dataset["state"] = this.handle.dataset["state"] = state;
  }

  private layOut(): void {
    if (!this.screen.show() || this.place.mode !== "own") return;
    const size = this.screen.fit();
    if (!size || (size.rows === this.size?.rows && size.columns === this.size.columns)) return;
    this.size = size;
    this.caller?.resize(size);
  }

  private onStarted(started: Started): void {
    this.exists = true;
    const actions = [this.findButton];
    if (started.Mode !== "watch") {
      const { base, token } = this.options;
      const { region, launch } = this.place;
      const task = { Namespace: launch?.namespace ?? "*", AllocID: started.AllocID, Task: started.Task };
      this.copier.remote = { base, token, region, task };
      actions.unshift(...this.copier.buttons);
    }
    if (started.Mode === "own")
      actions.push(barButton("Detach", "Leave the command running", () => this.caller?.detach()));
    if (!this.size) this.screen.follow({ rows: started.Rows, columns: started.Columns });
    this.setState("live");
    this.status.showLive(started, actions);
  }

  private onEnded(ending: Ending): void {
    const { state, headline, detail, mayLive, wouldRestart } = explain(ending);
    const actions = [this.findButton];
    const offer = (text: string, title: string, act: () => void) => {
      const offered = barButton(text, title, () => {
        act();
        this.screen.focus();
      });
      offered.classList.add("term-offer");
      actions.push(offered);
    };
    if (mayLive) offer("Attach again", "Return to the same session", () => this.attach());
    const command = this.place.launch?.command;
    const goOn = () => this.start(true);
    if (wouldRestart && command) offer("Allow the restart", "Go on, although Nomad restarts the task", goOn);
    else if (command?.length) offer("Run again", command.join(" "), () => this.start());
    else if (command) offer("New shell", "Open a shell in the same task", () => this.start());
    this.caller = undefined;
    this.screen.hideCursor();
    this.setState(state);
    this.status.show(headline, detail, actions);
    this.options.onPlaceChange();
  }
}
