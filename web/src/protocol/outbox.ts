// Input that the session has not acknowledged yet, of which one window is on its way.
import type { Outgoing } from "./frames";

export const MAX_INPUT_BYTES = 64 << 20;
const WINDOW_BYTES = 256 << 10;
const FRAME_COST_BYTES = 64;
// Small, so that acknowledgements show a slow connection to be alive during a paste.
const CHUNK_BYTES = 16 << 10;
// Each key or answer to a query is a chunk, which takes far more memory than its bytes.
const MAX_CHUNKS = 1 << 16;

type Chunk = Extract<Outgoing, { type: "data" }> | { type: "end"; offset: number };

function lengthOf(chunk: Chunk): number {
  return chunk.type === "data" ? chunk.bytes.length : 1;
}

export class Outbox {
  private readonly chunks: Chunk[] = [];
  private sentCount = 0;
  private sentWeight = 0;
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
    this.sentCount = this.sentWeight = 0;
  }
}
