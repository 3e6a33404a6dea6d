// One WebSocket that carries frames, and notices when it has gone silent.
import { encodeFrame, FrameReader, type Incoming, type Outgoing } from "./frames";
import { Status } from "./status";

const PING_INTERVAL_MS = 1000;
// Silence is counted in pings, not in time, because a hidden page's timers are slowed.
const MAX_UNANSWERED_PINGS = 8;
const MAX_UNANSWERED_PINGS_AT_START = 20;

export interface ConnectionEvents {
  /** The start frame's fields, asked for when the socket opens. */
  startFields(): Record<string, unknown>;
  onFrame(frame: Incoming): void;
  onRoundTrip(milliseconds: number): void;
  /** The last event. None follows close(). */
  onLost(status: number, cause: string): void;
}

export class Connection {
  private readonly socket: WebSocket;
  private readonly reader = new FrameReader();
  private readonly listening = new AbortController();
  private readonly pinger: number;
  private pingsLeft = MAX_UNANSWERED_PINGS_AT_START;
  private wasOpen = false;
  private echoes = 0;

  constructor(
    url: URL,
    private readonly events: ConnectionEvents,
  ) {
    const { signal } = this.listening;
    this.socket = new WebSocket(url.href.replace(/^http/, "ws"), "orch.exec.v1");
    this.socket.binaryType = "arraybuffer";
    this.socket.addEventListener("open", this.onOpen, { signal });
    this.socket.addEventListener("message", this.onMessage, { signal });
    this.socket.addEventListener("close", this.onClose, { signal });
    this.pinger = window.setInterval(this.onTick, PING_INTERVAL_MS);
  }

  get hasGreeted(): boolean {
    return this.wasOpen;
  }

  /** A ping follows the start frame, so its echo follows all that the session had stored up. */
  get hasCaughtUp(): boolean {
    return this.echoes > 0;
  }

  send(frame: Outgoing): void {
    if (this.socket.readyState === WebSocket.OPEN) this.socket.send(encodeFrame(frame));
  }

  close(): void {
    this.listening.abort();
    clearInterval(this.pinger);
    this.socket.close();
  }

  private lose(status: number, cause: string): void {
    this.close();
    this.events.onLost(status, cause);
  }

  private ping(): void {
    this.send({ type: "ping", stamp: Math.round(performance.now()) });
  }

  private receive(frame: Incoming): void {
    if (frame.type === "error") this.lose(frame.status, frame.cause);
    else if (frame.type !== "ping") this.events.onFrame(frame);
    // The first echo also waited for the session to start, so it is no measure.
    else if (this.echoes++ === 0) this.ping();
    else this.events.onRoundTrip(performance.now() - frame.stamp);
  }

  private readonly onOpen = (): void => {
    this.wasOpen = true;
    this.send({ type: "start", fields: this.events.startFields() });
    this.ping();
  };

  private readonly onMessage = (event: MessageEvent<ArrayBuffer>): void => {
    this.pingsLeft = MAX_UNANSWERED_PINGS;
    try {
      for (const frame of this.reader.read(new Uint8Array(event.data))) {
        if (this.listening.signal.aborted) return;
        this.receive(frame);
      }
    } catch (error) {
      this.lose(Status.invalid, `the server sent a bad frame (${String(error)})`);
    }
  };

  private readonly onClose = (): void => {
    const cause = this.wasOpen ? "the connection was lost" : "the server cannot be reached";
    this.lose(Status.unknownOutcome, cause);
  };

  private readonly onTick = (): void => {
    if (this.pingsLeft-- > 0) this.ping();
    else this.lose(Status.unknownOutcome, "the server stopped answering");
  };
}
