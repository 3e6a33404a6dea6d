// Input that the session has not acknowledged yet, of which one window is on its way.
import type { Outgoing } from "./frames";

export const MAX_INPUT_BYTES = 64 << 20;
const WINDOW_BYTES = 256 << 10;
const FRAME_COST_BYTES = 64;
// Small, so that acknowledgements show a slow connection to be alive during a paste.
const CHUNK_BYTES = 16 << 10;
// Each key or answer to a query is a chunk, which takes far more memory than its bytes.
const MAX_CHUNKS = 1 << 16;
// For one chunk, which may be binary.
const MAX_PREVIEWS = 32;
const TEXT_CONTROLS = new TextEncoder().encode("\t\n\r\x1b");

type Chunk = Extract<Outgoing, { type: "data" }> | { type: "end"; offset: number };

function lengthOf(chunk: Chunk): number {
  return chunk.type === "data" ? chunk.bytes.length : 1;
}

function mayBeSignal(byte: number): boolean {
  return (byte < 0x20 || byte === 0x7f) && !TEXT_CONTROLS.includes(byte);
}

/** The last byte always goes: it tells how much waits, and any key can be made a signal. */
function previewsOf(offset: number, bytes: Uint8Array): Outgoing[] {
  const previews: Outgoing[] = [];
  for (let at = bytes.length - 1; at >= 0 && previews.length < MAX_PREVIEWS; at--) {
    if (!previews.length || mayBeSignal(bytes[at] ?? 0))
      previews.unshift({ type: "preview", offset: offset + at, bytes: bytes.subarray(at, at + 1) });
  }
  return previews;
}

export class Outbox {
  private readonly chunks: Chunk[] = [];
  private sentCount = 0;
  private sentWeight = 0;
  private previewedEnd = 0;
  private end = 0;

  get size(): number {
    return this.end - (this.chunks[0]?.offset ?? this.end);
  }

  /** Takes all of the bytes, or none if they do not fit. */
  add(bytes: Uint8Array): boolean {
    if (bytes.length > MAX_INPUT_BYTES - this.size) return false;
    if (this.chunks.length + Math.ceil(bytes.length / CHUNK_BYTES) > MAX_CHUNKS) return false;
    for (let at = 0; at < bytes.length; at += CHUNK_BYTES) {
      const part = bytes.subarray(at, at + CHUNK_BYTES);
      this.chunks.push({ type: "data", offset: this.end + at, bytes: part });
    }
    this.end += bytes.length;
    return true;
  }

  finish(): void {
    this.chunks.push({ type: "end", offset: this.end++ });
  }

  /** The frames that the window has room for, which then count as sent. */
  *take(): Generator<Chunk> {
    while (this.sentWeight < WINDOW_BYTES) {
      const chunk = this.chunks[this.sentCount];
      if (!chunk) return;
      this.sentCount++;
      this.sentWeight += lengthOf(chunk) + FRAME_COST_BYTES;
      yield chunk;
    }
  }

  /** For a terminal: the keys that must not wait for the window, such as Ctrl-C. Each comes once. */
  takePreviews(): Outgoing[] {
    let first = this.chunks.length;
    while (first > this.sentCount && (this.chunks[first - 1]?.offset ?? 0) >= this.previewedEnd) first--;
    this.previewedEnd = this.end;
    const held = this.chunks.slice(first);
    return held.flatMap((chunk) => (chunk.type === "data" ? previewsOf(chunk.offset, chunk.bytes) : []));
  }

  acknowledge(offset: number): void {
    for (let chunk = this.chunks[0]; chunk && this.sentCount; chunk = this.chunks[0]) {
      if (chunk.offset + lengthOf(chunk) > offset) return;
      this.chunks.shift();
      this.sentCount--;
      this.sentWeight -= lengthOf(chunk) + FRAME_COST_BYTES;
    }
  }

  /** For a new connection: everything is to be sent again. */
  rewind(): void {
    this.sentCount = this.sentWeight = this.previewedEnd = 0;
  }
}
