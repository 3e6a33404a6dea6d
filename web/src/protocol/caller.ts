// One attachment to a session, kept up over as many connections as it takes.
import { Connection } from "./connection";
import type { Incoming, Mode, Notice, Size, Started } from "./frames";
import { MAX_INPUT_BYTES, Outbox } from "./outbox";
import { Status } from "./status";

const FIRST_DELAY_MS = 100;
const MAX_DELAY_MS = 4000;
// How long to retry a start that the server has not confirmed.
const UNCONFIRMED_START_TIMEOUT_MS = 10_000;
// Far above any window.
const MAX_UNDRAWN_BYTES = 16 << 20;

/** What the server has said of an end that the command did not choose. */
export type Reason = Pick<Notice, "Ending" | "Cause">;

export type Ending =
  | { kind: "exited"; code: number; signal: number; reason?: Reason }
  | { kind: "detached" }
  | { kind: "failed"; status: number; cause: string; wasStarted: boolean; reason?: Reason };

export interface CallerEvents {
  /** Called for each connection that the server admits. */
  onStarted?(started: Started): void;
  /** `isReplay` marks output from before this attachment. More follows once `drawn` is called. */
  onOutput(bytes: Uint8Array, isReplay: boolean, drawn: () => void): void;
  /** Without this, a pipe's stderr is output too. */
  onStderr?(bytes: Uint8Array): void;
  /** The session has consumed the input up to `offset`. */
  onInputTaken?(offset: number): void;
  onResize?(size: Size): void;
  onNotice?(notice: Notice): void;
  onRoundTrip?(milliseconds: number): void;
  onReconnecting(): void;
  /** The last event. None follows leave(). */
  onEnded(ending: Ending): void;
}

export interface CallerOptions {
  base: URL;
  token: string;
  region: string;
  sessionId: string;
  mode: Mode;
  /** The start fields that say what to run. Without them, the session exists already. */
  exec?: Record<string, unknown>;
  /** Go on even if Nomad will then restart the task. */
  allowRestart?: boolean;
  /** How much of the output an earlier attachment has shown. */
  offset?: number;
}

/** A version 4 UUID. crypto.randomUUID() is missing from pages that are served without TLS. */
export function newId(): string {
  const digits = crypto.getRandomValues(new Uint8Array(36));
  return "xxxxxxxx-xxxx-4xxx-yxxx-xxxxxxxxxxxx".replace(/[xy]/g, (kind, at: number) => {
    const digit = (digits[at] ?? 0) % 16;
    return (kind === "x" ? digit : 8 + (digit % 4)).toString(16);
  });
}

export class Caller {
  private readonly secret = newId();
  private connection?: Connection;
  private input = new Outbox();
  private received = 0;
  private drawn = 0;
  private size?: Size;
  private pendingLeave?: "hangUp" | "detach";
  /** Whether the hang-up or detach was sent on the latest admitted connection. */
  private isLeaveSent = false;
  private hasGreeted = false;
  private wasStarted = false;
  private isPipe = false;
  private isLive = false;
  private isReplaying: boolean;
  private attempt = 0;
  private retry?: number;
  private delayMs = FIRST_DELAY_MS;
  private resumeTimeoutMs = UNCONFIRMED_START_TIMEOUT_MS;
  private lostAt?: number;
  private reason?: Reason;

  constructor(
    private readonly options: CallerOptions,
    private events: CallerEvents | undefined,
  ) {
    this.isReplaying = !options.exec;
    this.received = this.drawn = options.offset ?? 0;
    this.connect();
  }

  get outputOffset(): number {
    return this.received;
  }

  get hasPendingInput(): boolean {
    return this.input.size > 0;
  }

  write(bytes: Uint8Array): void {
    if (this.options.mode === "watch" || !this.connection) return;
    if (this.input.add(bytes)) this.flush();
    else this.tell(`Not sent: too much input would wait (${String(MAX_INPUT_BYTES >> 20)} MiB at most).`);
  }

  /** Sends end of file. Only for a session without a terminal. */
  endInput(): void {
    this.input.finish();
    this.flush();
  }

  resize(size: Size): void {
    this.size = size;
    if (this.isLive && !this.isPipe) this.connection?.send({ type: "resize", size });
  }

  interrupt(): void {
    if (this.isLive) this.connection?.send({ type: "signal", name: "INT" });
  }

  /** Goes as a lost connection does, so that the session waits for its owner. */
  drop(): void {
    this.events = undefined;
    this.stop();
  }

  detach(): void {
    this.pendingLeave = "detach";
    if (this.hasPendingInput) this.tell("Detaching once the command has taken your input…");
    this.flush();
  }

  /** An owner hangs up, as soon as there is a connection to say so on. A guest just goes. */
  leave(): void {
    this.events = undefined;
    if (this.options.mode !== "own" || !this.hasGreeted) {
      this.stop();
      return;
    }
    const isAboutToStart = this.exec && !this.connection?.hasGreeted;
    this.pendingLeave ??= "hangUp";
    this.acknowledge(this.received);
    this.flush();
    if (this.connection && isAboutToStart) {
      clearTimeout(this.retry);
      this.connection.close();
      this.connect();
    }
  }

  private tell(text: string): void {
    this.events?.onNotice?.({ Text: text });
  }

  /** Once the user has left, a start that never arrived must not be repeated. */
  private get exec(): CallerOptions["exec"] {
    return this.wasStarted || this.pendingLeave ? undefined : this.options.exec;
  }

  private connect(): void {
    const url = new URL(this.exec ? "v1/exec" : "v1/exec/attach", this.options.base);
    this.connection = new Connection(url, {
      startFields: () => this.startFields(),
      onFrame: this.onFrame.bind(this),
      onRoundTrip: (milliseconds) => this.events?.onRoundTrip?.(milliseconds),
      onLost: this.onLost.bind(this),
    });
  }

  private startFields(): Record<string, unknown> {
    const { token, region, sessionId, mode } = this.options;
    this.hasGreeted = true;
    return {
      ...(this.exec ?? { Mode: mode }),
      ...(this.exec && this.size && { Rows: this.size.rows, Columns: this.size.columns }),
      AuthToken: token,
      Region: region,
      SessionID: sessionId,
      ResumeSecret: this.secret,
      Resume: this.options.exec ? !this.exec : this.wasStarted && mode === "own",
      Offset: this.received,
      Attempt: this.attempt,
      ...(this.options.allowRestart && { AllowRestart: true }),
    };
  }

  private flush(): void {
    if (!this.isLive) return;
    for (const frame of this.input.take()) this.connection?.send(frame);
    if (!this.isPipe) for (const frame of this.input.takePreviews()) this.connection?.send(frame);
    // A detach must not overtake pending input, so it waits. After leave() it does not: the user
    // could no longer cancel the wait.
    if (!this.pendingLeave || this.isLeaveSent || (this.events && this.hasPendingInput)) return;
    this.isLeaveSent = true;
    this.connection?.send({ type: this.pendingLeave });
  }

  private acknowledge(offset: number): void {
    if (offset <= this.drawn) return;
    this.drawn = offset;
    if (this.isLive) this.connection?.send({ type: "ack", offset });
  }

  private onFrame(frame: Incoming): void {
    switch (frame.type) {
      case "started":
        this.onStarted(frame.fields);
        break;
      case "data":
        this.onData(frame);
        break;
      case "end":
        if (this.follows(frame.offset)) this.received = Math.max(this.received, frame.offset + 1);
        break;
      case "exit":
        if (!this.follows(frame.offset)) break;
        this.acknowledge(frame.offset + 1);
        this.end({ kind: "exited", code: frame.code, signal: frame.signal, reason: this.reason });
        break;
      case "gap":
        if (frame.offset <= this.received) break;
        // Only a terminal can do without a part of its output.
        if (this.isPipe && !this.follows(frame.offset)) break;
        if (this.received) this.tell("Some output was skipped.");
        this.received = frame.offset;
        this.acknowledge(frame.offset);
        break;
      case "ack":
        this.input.acknowledge(frame.offset);
        this.flush();
        this.events?.onInputTaken?.(frame.offset);
        break;
      case "resize":
        this.events?.onResize?.(frame.size);
        break;
      case "notice":
        if (frame.fields.Ending) this.reason = frame.fields;
        this.events?.onNotice?.(frame.fields);
        break;
      case "detach":
        this.end({ kind: "detached" });
        break;
      default:
    }
  }

  private onStarted(started: Started): void {
    // A guest's input starts anew with each connection.
    if (this.wasStarted && this.options.mode !== "own") {
      if (this.hasPendingInput) this.tell("What you typed last may not have arrived.");
      this.input = new Outbox();
    }
    // Keys that were typed for a terminal mean something else to a pipe.
    if (!this.wasStarted && this.options.exec?.["Tty"] && !started.Tty) this.input = new Outbox();
    this.wasStarted = true;
    this.isPipe = !started.Tty;
    this.lostAt = undefined;
    this.delayMs = FIRST_DELAY_MS;
    this.resumeTimeoutMs = started.ResumeGrace / 1e6;
    this.isLive = true;
    this.isLeaveSent = false;
    const size = this.size;
    if (size && (size.rows !== started.Rows || size.columns !== started.Columns)) this.resize(size);
    this.input.rewind();
    this.flush();
    this.events?.onStarted?.(started);
  }

  private follows(offset: number): boolean {
    if (offset > this.received) this.fail(Status.protocol, "the session skipped output");
    return offset <= this.received;
  }

  private onData({ offset, bytes, isStderr }: Incoming & { type: "data" }): void {
    const end = offset + bytes.length;
    if (!this.follows(offset) || end <= this.received) return;
    if (end - this.drawn > MAX_UNDRAWN_BYTES) {
      this.fail(Status.protocol, "the session sent far more than its window");
      return;
    }
    const fresh = bytes.subarray(this.received - offset);
    const drawn = this.acknowledge.bind(this, end);
    this.received = end;
    if (this.connection?.hasCaughtUp) this.isReplaying = false;
    const isApart = isStderr && this.events?.onStderr !== undefined;
    if (isApart) this.events?.onStderr?.(fresh);
    if (this.events && !isApart) this.events.onOutput(fresh, this.isReplaying, drawn);
    else drawn();
  }

  /** Whether retrying may help, as with a server that has not yet heard of the session or has no
   * link to its node. */
  private isTransient(status: number): boolean {
    if (this.lostAt === undefined)
      return status === Status.unknownOutcome || (status === Status.unavailable && !this.exec);
    if (performance.now() - this.lostAt > this.resumeTimeoutMs) return false;
    return (
      status >= Status.protocol ||
      status === Status.full ||
      (status === Status.notFound && !this.exec)
    );
  }

  private onLost(status: number, cause: string): void {
    if (this.connection?.hasCaughtUp) this.isReplaying = false;
    this.isLive = false;
    if (status === Status.conflict && this.pendingLeave === "detach" && this.isLeaveSent) {
      this.end({ kind: "detached" }); // the detach's confirmation was lost
    } else if (!this.resumeTimeoutMs || !this.isTransient(status)) {
      this.fail(status, cause);
    } else {
      this.lostAt ??= performance.now();
      this.attempt++;
      this.retry = window.setTimeout(this.connect.bind(this), this.delayMs * Math.random());
      this.delayMs = Math.min(this.delayMs * 2, MAX_DELAY_MS);
      if (this.wasStarted) this.events?.onReconnecting();
    }
  }

  private fail(status: number, cause: string): void {
    this.end({ kind: "failed", status, cause, wasStarted: this.wasStarted, reason: this.reason });
  }

  private end(ending: Ending): void {
    this.stop();
    this.events?.onEnded(ending);
  }

  private stop(): void {
    clearTimeout(this.retry);
    this.connection?.close();
    this.connection = undefined;
    this.input = new Outbox();
    this.isLive = false;
  }
}
