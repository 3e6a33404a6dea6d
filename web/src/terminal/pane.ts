// One tab: a screen, the session behind it, and its state.
import { el } from "../dom";
import { Caller, type CallerEvents, type Ending, newId } from "../protocol/caller";
import type { Mode, Size, Started } from "../protocol/frames";
import { Status } from "../protocol/status";
import { barButton } from "./button";
import { Copier } from "./copier";
import { explain } from "./ending";
import { Finder } from "./finder";
import { LineEditor } from "./line-editor";
import { Screen } from "./screen";
import { StatusBar } from "./status-bar";

const NOT_FOUND_STATUS = 127;

export interface Launch {
  namespace: string;
  jobId: string;
  allocId: string;
  task: string;
  command: string[];
  hasToolbox?: boolean;
}

/** A command that was started from here has been refused, or has lost its right to run. */
export interface Denial {
  region: string;
  launch: Launch;
  cause: string;
  wasStarted: boolean;
  /** Aborted once the pane has gone on to something else. */
  stale: AbortSignal;
  isVisible(): boolean;
  /** Puts a button in the status line, in place of the server's advice. */
  offer(text: string, act: () => void): void;
  /** Starts a command in the same pane and task. */
  run(command: string[]): void;
}

/** What a tab says. */
export interface Caption {
  label: string;
  /** Which copy of the task it is. */
  detail?: string;
  /** Whose session it is, on a guest's tab. */
  owner?: string;
}

/** All that is needed to come back after a reload. It holds no secret. */
export interface PaneState extends Caption {
  region: string;
  sessionId: string;
  mode: Mode;
  /** What was run, if it was started from here. */
  launch?: Launch;
}

export interface PaneOptions {
  base: URL;
  token: () => string;
  onPlaceChange: () => void;
  onClose: (pane: Pane) => void;
  onDenied?: (denial: Denial) => void;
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
  /** How much of the session's output the screen has had. */
  private offset = 0;
  /** Whether the session of `place` has been started. */
  private exists = false;
  /** The caller was cut off. If that is because a token expired, the session waits for the next. */
  private awaitsToken = false;
  /** Only while the command has no terminal. */
  private editor?: LineEditor;
  private attachment = new AbortController();

  constructor(
    readonly place: PaneState,
    private readonly options: PaneOptions,
  ) {
    this.screen = new Screen({
      onInput: this.onInput.bind(this),
      onTitle: this.status.showTitle.bind(this.status),
      onLayout: this.layOut.bind(this),
    });
    if (place.mode !== "own") this.screen.keepCursorInSight();
    this.finder = new Finder(this.screen);
    this.findButton = barButton("Find", "Ctrl+Shift+F", this.finder.open.bind(this.finder));
    this.copier = new Copier(this.screen.focus.bind(this.screen));
    const id = `term-${newId()}`;
    const name = [place.owner, place.label, place.detail].filter(Boolean).join(" · ");
    this.element = el(
      "div",
      { class: "term-pane", id, role: "tabpanel", "aria-label": name },
      this.screen.element,
      this.finder.element,
      this.copier.element,
      this.status.caveat,
      this.status.element,
    );
    this.copier.takeDrops(this.element);
    this.tab = el(
      "button",
      { type: "button", role: "tab", "aria-controls": id, title: name },
      el("span", {}, !!place.owner && el("b", {}, `${place.owner} `), place.label),
      !!place.detail && el("small", {}, place.detail),
    );
    const hint = place.mode === "own" ? "Close and hang up" : "Close";
    const closer = barButton("×", `${hint} (Delete)`, options.onClose.bind(null, this));
    closer.ariaLabel = `${hint}: ${name}`;
    closer.tabIndex = -1;
    this.handle = el("div", { class: "term-tab", role: "presentation" }, this.tab, closer);
  }

  get isAttached(): boolean {
    return this.caller !== undefined;
  }

  /** Whether there is a terminal to come back to, after a reload or with a new token. */
  get canReturn(): boolean {
    return (this.isAttached || this.awaitsToken) && !this.editor;
  }

  get hasPendingInput(): boolean {
    return this.copier.isBusy || (this.caller?.hasPendingInput ?? false);
  }

  /** Runs the place's command in a new session. */
  start(allowRestart = false): void {
    const { launch } = this.place;
    if (!launch) return;
    this.place.sessionId = newId();
    this.offset = 0;
    this.screen.reset();
    this.status.showTitle("");
    const exec = {
      Namespace: launch.namespace,
      AllocID: launch.allocId,
      Task: launch.task,
      Cmd: launch.command,
      Tty: true,
      Term: "xterm-256color",
      ...(launch.hasToolbox && { Toolbox: true, Kind: "toolbox" }),
    };
    this.connect(exec, allowRestart);
  }

  attach(): void {
    this.connect(undefined, false);
  }

  /** Moves the focus to the first control after the screen, or else to the tab. */
  focusControls(): void {
    const controls = [...this.element.querySelectorAll<HTMLElement>("button, input")];
    (controls.find((control) => control.offsetParent) ?? this.tab).focus();
  }

  /** Closes the pane without hanging up. */
  suspend(): void {
    this.caller?.drop();
    this.caller = undefined;
    this.close();
  }

  close(): void {
    this.attachment.abort();
    this.caller?.leave();
    this.copier.cancel();
    this.screen.dispose();
    this.element.remove();
    this.handle.remove();
  }

  private connect(exec: Record<string, unknown> | undefined, allowRestart: boolean): void {
    const { region, sessionId, mode } = this.place;
    const { base, token } = this.options;
    this.attachment.abort();
    this.attachment = new AbortController();
    this.awaitsToken = false;
    this.editor = undefined;
    this.screen.setPipe(false);
    this.screen.showCursor(true);
    this.screen.takesKeys = mode !== "watch";
    this.setState("connecting");
    this.status.show("Connecting…", "", []);
    this.status.showCaveat("");
    this.exists = !exec;
    const options = { base, token: token(), region, sessionId, mode, exec, allowRestart, offset: this.offset };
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
        this.screen.write(bytes, isReplay || this.place.mode !== "own" || !!this.editor, drawn);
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

  private onInput(bytes: Uint8Array): void {
    if (this.caller && this.editor) this.editor.type(new TextDecoder().decode(bytes));
    else this.caller?.write(bytes);
  }

  private becomePipe(): void {
    this.screen.setPipe(true);
    this.editor = new LineEditor({
      onEcho: (text) => this.screen.echo(text),
      onLines: (text) => this.caller?.write(new TextEncoder().encode(text)),
      onEnd: () => this.caller?.endInput(),
      onInterrupt: () => this.caller?.interrupt(),
    });
    this.options.onPlaceChange();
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
    if (!started.Tty && !this.editor) this.becomePipe();
    if (started.Tty && started.Mode !== "watch") {
      const { base, token } = this.options;
      const { region, launch } = this.place;
      const task = { Namespace: launch?.namespace ?? "*", AllocID: started.AllocID, Task: started.Task };
      this.copier.remote = { base, token, region, task };
      actions.unshift(...this.copier.buttons);
    }
    if (started.Tty && started.Mode === "own")
      actions.push(barButton("Detach", "Leave the command running", () => this.caller?.detach()));
    if (!this.size) this.screen.follow({ rows: started.Rows, columns: started.Columns });
    this.setState("live");
    this.status.showLive(started, actions);
  }

  private onEnded(ending: Ending): void {
    const { state, headline, detail, mayLive, wouldRestart } = explain(ending);
    const isDenied = ending.kind === "failed" && ending.status === Status.denied;
    const actions = [this.findButton];
    const offer = (text: string, title: string, act: () => void) => {
      const offered = barButton(text, title, () => {
        act();
        this.screen.focus();
      });
      offered.classList.add("term-offer");
      actions.push(offered);
    };
    if (mayLive && !this.editor) offer("Attach again", "Return to the same session", () => this.attach());
    const { launch } = this.place;
    const command = launch?.command;
    const goOn = () => this.start(true);
    if (wouldRestart && command) offer("Allow the restart", "Go on, although Nomad restarts the task", goOn);
    else if (command?.length) offer("Run again", command.join(" "), () => this.start());
    else if (command) offer("New shell", "Open a shell in the same task", () => this.start());
    if (launch && !command?.length && !launch.hasToolbox && ending.kind === "exited" && ending.code === NOT_FOUND_STATUS)
      offer("Toolbox", "Bring busybox's shell into a task that has none", () => {
        launch.hasToolbox = true;
        this.start();
      });
    this.offset = this.caller?.outputOffset ?? 0;
    this.caller = undefined;
    this.awaitsToken = isDenied && this.exists;
    this.screen.showCursor(false);
    this.screen.takesKeys = false;
    this.setState(state);
    this.status.show(headline, detail, actions);
    this.options.onPlaceChange();
    if (isDenied) this.reportDenial(headline, detail, actions);
  }

  private reportDenial(headline: string, detail: string, actions: HTMLElement[]): void {
    const { region, launch } = this.place;
    if (!launch) return;
    // The rest says how to go on with the CLI.
    const cause = detail.replace(/\. [A-Z].*/s, ".");
    this.options.onDenied?.({
      region,
      launch,
      cause,
      wasStarted: this.exists,
      stale: this.attachment.signal,
      isVisible: () => this.element.offsetParent !== null,
      offer: (text, act) => {
        const offered = barButton(text, "", act);
        offered.classList.add("term-offer");
        this.status.show(headline, cause, [...actions, offered]);
      },
      run: (command) => {
        launch.command = command;
        this.start();
        this.screen.focus();
      },
    });
  }
}
