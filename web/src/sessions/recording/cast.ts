// The events of a recording in asciicast v2, as far as they have arrived.
import type { Size } from "../../protocol/frames";

/** A pipe has no size. */
const PIPE_SIZE = { columns: 110, rows: 20 };

export interface CastEvent {
  ms: number;
  /** Output, input, resize or marker. */
  code: "o" | "i" | "r" | "m";
  text: string;
}

export class Cast {
  /** Output and resizes. */
  readonly drawn: CastEvent[] = [];
  size: Size = PIPE_SIZE;
  isPipe = false;
  /** The time of the latest event. */
  loadedMs = 0;
  isComplete = false;

  /** Takes whole lines, and returns their events. */
  add(lines: string): CastEvent[] {
    const events: CastEvent[] = [];
    for (const line of lines.split("\n").filter(Boolean)) {
      if (line.startsWith("{")) {
        this.readHeader(line);
        continue;
      }
      const [seconds, code, text] = JSON.parse(line) as [number, CastEvent["code"], string];
      const event = { ms: Math.round(seconds * 1000), code, text };
      this.loadedMs = Math.max(this.loadedMs, event.ms);
      if (code === "o" || code === "r") this.drawn.push(event);
      events.push(event);
    }
    return events;
  }

  private readHeader(line: string): void {
    const { width, height, tty } = JSON.parse(line) as { width: number; height: number; tty?: boolean };
    this.isPipe = tty === false;
    if (!this.isPipe) this.size = { columns: width, rows: height };
  }
}
