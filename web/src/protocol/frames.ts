// The frames of orch.exec.v1, as docs/protocol.md describes them. No I/O.
import { decode, encode } from "@msgpack/msgpack";

const TYPES = {
  start: 1,
  started: 2,
  data: 3,
  end: 4,
  ack: 5,
  resize: 6,
  signal: 7,
  hangUp: 8,
  exit: 9,
  error: 10,
  detach: 11,
  gap: 12,
  notice: 13,
  ping: 14,
  preview: 18,
} as const;
const STDIN = 0;
const STDERR = 2;
const HEAD_BYTES = 5;
const MAX_BODY_BYTES = 1 << 20;
const MAX_CELLS_ACROSS = 1000;

export type Mode = "own" | "write" | "watch";

export interface Size {
  rows: number;
  columns: number;
}

/** Another user's terminal may claim 65,535 rows and columns, which would take gigabytes to
 * show. */
export function clampCells(count: number): number {
  return Math.min(count, MAX_CELLS_ACROSS);
}

export interface Started {
  SessionID: string;
  AllocID: string;
  Task: string;
  Mode: Mode;
  /** False, although a terminal was asked for, where only a pipe is allowed. */
  Tty: boolean;
  Rows: number;
  Columns: number;
  Recorded: boolean;
  InputRecorded: boolean;
  /** In nanoseconds. */
  ResumeGrace: number;
  Attached: string[];
}

export interface Notice {
  Text?: string;
  Attached?: string[];
  Recorded?: boolean;
  /** `Text` says what is not guaranteed for this session. */
  Caveat?: boolean;
  /** The kind and the cause of the exit or error that follows. */
  Ending?: string;
  Cause?: string;
}

type EitherWay =
  | { type: "ack" | "end"; offset: number }
  | { type: "resize"; size: Size }
  | { type: "detach" }
  | { type: "ping"; stamp: number };

export type Outgoing =
  | EitherWay
  | { type: "data"; offset: number; bytes: Uint8Array }
  | { type: "preview"; offset: number; bytes: Uint8Array }
  | { type: "start"; fields: Record<string, unknown> }
  | { type: "signal"; name: string }
  | { type: "hangUp" };

export type Incoming =
  | EitherWay
  | { type: "data"; offset: number; bytes: Uint8Array; isStderr: boolean }
  | { type: "started"; fields: Started }
  | { type: "notice"; fields: Notice }
  | { type: "gap"; offset: number }
  | { type: "exit"; offset: number; code: number; signal: number }
  | { type: "error"; status: number; cause: string };

function concat(...parts: Uint8Array[]): Uint8Array {
  const whole = new Uint8Array(parts.reduce((sum, part) => sum + part.length, 0));
  let at = 0;
  for (const part of parts) {
    whole.set(part, at);
    at += part.length;
  }
  return whole;
}

function bigEndian(value: number, width: number): Uint8Array {
  const bytes = new Uint8Array(8);
  new DataView(bytes.buffer).setBigUint64(0, BigInt(value));
  return bytes.subarray(8 - width);
}

function encodeBody(frame: Outgoing): Uint8Array {
  switch (frame.type) {
    case "start":
      return encode(frame.fields);
    case "data":
      return concat(bigEndian(frame.offset, 8), Uint8Array.of(STDIN), frame.bytes);
    case "end":
      return concat(bigEndian(frame.offset, 8), Uint8Array.of(STDIN));
    case "preview":
      return concat(bigEndian(frame.offset, 8), frame.bytes);
    case "ack":
      return bigEndian(frame.offset, 8);
    case "ping":
      return bigEndian(frame.stamp, 8);
    case "resize":
      return concat(bigEndian(frame.size.rows, 2), bigEndian(frame.size.columns, 2));
    case "signal":
      return new TextEncoder().encode(frame.name);
    case "detach":
    case "hangUp":
      return new Uint8Array();
  }
}

export function encodeFrame(frame: Outgoing): Uint8Array {
  const body = encodeBody(frame);
  return concat(Uint8Array.of(TYPES[frame.type]), bigEndian(body.length, 4), body);
}

function viewOf(bytes: Uint8Array): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
}

function decodeFrame(type: number, body: Uint8Array): Incoming | undefined {
  const view = viewOf(body);
  const first = () => Number(view.getBigUint64(0));
  switch (type) {
    case TYPES.started:
      return { type: "started", fields: decode(body) as Started };
    case TYPES.notice:
      return { type: "notice", fields: decode(body) as Notice };
    case TYPES.data:
      return { type: "data", offset: first(), bytes: body.subarray(9), isStderr: body[8] === STDERR };
    case TYPES.end:
      return { type: "end", offset: first() };
    case TYPES.ack:
      return { type: "ack", offset: first() };
    case TYPES.gap:
      return { type: "gap", offset: first() };
    case TYPES.ping:
      return { type: "ping", stamp: first() };
    case TYPES.resize:
      return { type: "resize", size: { rows: view.getUint16(0), columns: view.getUint16(2) } };
    case TYPES.exit:
      return { type: "exit", offset: first(), code: view.getUint16(8), signal: view.getUint16(10) };
    case TYPES.error: {
      const cause = new TextDecoder().decode(body.subarray(2));
      return { type: "error", status: view.getUint16(0), cause };
    }
    case TYPES.detach:
      return { type: "detach" };
    default:
      return undefined;
  }
}

/** Finds the frames in messages, whose boundaries mean nothing. Throws on a malformed one. */
export class FrameReader {
  private rest: Uint8Array = new Uint8Array();

  *read(message: Uint8Array): Generator<Incoming> {
    this.rest = this.rest.length ? concat(this.rest, message) : message;
    while (this.rest.length >= HEAD_BYTES) {
      const head = viewOf(this.rest);
      if (head.getUint32(1) > MAX_BODY_BYTES) throw new RangeError("it has more than 1 MiB");
      const end = HEAD_BYTES + head.getUint32(1);
      if (this.rest.length < end) return;
      const frame = decodeFrame(head.getUint8(0), this.rest.subarray(HEAD_BYTES, end));
      this.rest = this.rest.subarray(end);
      if (frame) yield frame;
    }
  }
}
