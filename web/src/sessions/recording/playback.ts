// The clock of a player, and the loop that keeps the screen in step with it. Every time is the
// recording's own: speed and skipping only change how the clock moves.
import type { Cast } from "./cast";
import type { PlayerScreen } from "./screen";

const TICK_MS = 25;
/** A page that was hidden or busy goes on where it was. */
const MAX_STEP_MS = 250;
const KEPT_IDLE_MS = 1000;
/** Between writes, the page answers and a newer seek takes over. */
const WRITE_LENGTH = 256 * 1024;

export class Playback {
  speed = 1;
  skipsIdle = false;
  positionMs = 0;
  isPlaying = false;
  /** The screen has not reached the position that was asked for. */
  isSeeking = false;
  /** The first event that is not on the screen. */
  private next = 0;
  private tickedAt = 0;
  private wake: (() => void) | undefined;

  constructor(
    private readonly cast: Cast,
    private readonly screen: PlayerScreen,
  ) {}

  toggle(): void {
    if (!this.isPlaying && this.isAtEnd) this.seek(0);
    this.isPlaying = !this.isPlaying;
    this.tickedAt = performance.now();
    this.refresh();
  }

  seek(ms: number): void {
    this.positionMs = Math.max(0, ms);
    this.isSeeking = true;
    this.refresh();
  }

  /** To be called when the cast has grown. */
  refresh(): void {
    this.wake?.();
  }

  async run(stop: AbortSignal, onChange: () => void): Promise<void> {
    const { cast, screen } = this;
    stop.addEventListener("abort", () => this.refresh());
    await screen.reset(cast.size, cast.isPipe);
    while (!stop.aborted) {
      if (this.next > 0 && this.timeOf(this.next - 1) > this.positionMs) {
        this.next = 0;
        await screen.reset(cast.size, cast.isPipe);
      } else if (this.timeOf(this.next) <= this.positionMs) {
        onChange();
        await this.drawSome();
      } else {
        this.settle();
        onChange();
        await this.rest();
        this.advance();
      }
    }
  }

  private get isAtEnd(): boolean {
    return this.cast.isComplete && this.positionMs >= this.cast.loadedMs;
  }

  private timeOf(index: number): number {
    return this.cast.drawn[index]?.ms ?? Infinity;
  }

  private async drawSome(): Promise<void> {
    let output = "";
    // A resize is work too, about as much as writing each cell.
    let cells = 0;
    while (output.length + cells < WRITE_LENGTH) {
      const event = this.cast.drawn[this.next];
      if (!event || event.ms > this.positionMs || (event.code === "r" && output)) break;
      this.next++;
      if (event.code === "o") {
        output += event.text;
      } else {
        const [columns = 1, rows = 1] = event.text.split("x").map(Number);
        this.screen.resize({ columns, rows });
        cells += columns * rows;
      }
    }
    await this.screen.write(output);
  }

  /** All that has arrived is drawn, up to the position. */
  private settle(): void {
    if (this.isAtEnd) {
      this.positionMs = this.cast.loadedMs;
      this.isPlaying = false;
    }
    if (this.cast.isComplete || this.positionMs < this.cast.loadedMs) this.isSeeking = false;
  }

  private rest(): Promise<void> {
    return new Promise((resolve) => {
      this.wake = resolve;
      if (this.isPlaying) setTimeout(resolve, TICK_MS);
    });
  }

  private advance(): void {
    const now = performance.now();
    const stepMs = Math.min(now - this.tickedAt, MAX_STEP_MS) * this.speed;
    this.tickedAt = now;
    if (!this.isPlaying || this.isSeeking) return;
    const { loadedMs } = this.cast;
    const idleEndMs = Math.min(this.timeOf(this.next), loadedMs) - KEPT_IDLE_MS;
    this.positionMs = Math.min(Math.max(this.positionMs + stepMs, this.skipsIdle ? idleEndMs : 0), loadedMs);
  }
}
