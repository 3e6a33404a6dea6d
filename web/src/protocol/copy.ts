// Copies to and from a task: sessions whose stream is a tar with one top-level entry.
import { createTarDecoder, createTarPacker } from "modern-tar";

import { Caller, type CallerEvents, newId } from "./caller";
import { Status } from "./status";

export const MAX_DOWNLOAD_GIB = 1;
const MAX_DOWNLOAD_BYTES = MAX_DOWNLOAD_GIB * 2 ** 30;
const READ_AHEAD_BYTES = 1 << 20;
const MAX_LOOSE_BYTES = 4 << 20;
const MAX_COMPLAINT_LENGTH = 4096;

export interface Remote {
  base: URL;
  token: () => string;
  region: string;
  /** The start fields that name the task. */
  task: Record<string, string>;
}

export interface Observer {
  signal: AbortSignal;
  /** A folder's total is not known. */
  onProgress(bytes: number, total: number | undefined): void;
  onReconnecting(): void;
}

type Streams = Pick<CallerEvents, "onOutput" | "onInputTaken">;

/** The task's end ran to its finish, and has named what it could not copy. */
class Complaint extends Error {}

function shorten(complaint: string): string {
  return complaint.length > MAX_COMPLAINT_LENGTH ? `${complaint.slice(0, MAX_COMPLAINT_LENGTH)}…` : complaint;
}

/** `done` is fulfilled only if everything was copied. */
function start(remote: Remote, what: Record<string, unknown>, observer: Observer, streams: Streams) {
  const { base, region, task, token } = remote;
  const decoder = new TextDecoder();
  let complaint = "";
  let caller!: Caller;
  const done = new Promise<void>((resolve, reject) => {
    const exec = { ...task, ...what };
    caller = new Caller(
      { base, region, token: token(), sessionId: newId(), mode: "own", exec },
      {
        ...streams,
        onStderr(bytes) {
          complaint = shorten(complaint + decoder.decode(bytes, { stream: true }));
        },
        onReconnecting: () => observer.onReconnecting(),
        onEnded(ending) {
          if (ending.kind === "exited" && !ending.code) resolve();
          else if (ending.kind === "exited" && !ending.signal && complaint.trim())
            reject(new Complaint(complaint.trim()));
          else if (ending.kind !== "failed") reject(new Error(complaint.trim() || "it was stopped"));
          else if (ending.status !== Status.denied) reject(new Error(ending.cause));
          else reject(new Error(`your token may not copy files here (${ending.cause})`));
        },
      },
    );
    observer.signal.addEventListener("abort", () => reject(new Error("it was cancelled")));
  });
  return { caller, done };
}

export async function upload(remote: Remote, file: File, folder: string, observer: Observer) {
  let sent = 0;
  let taken = 0;
  let wake: (() => void) | undefined;
  // Without the slash, a folder that is missing would become the file's name. A browser does not
  // know a file's mode.
  const what = { Kind: "upload", Target: folder.replace(/\/*$/, "/"), KeepModes: true };
  const { caller, done } = start(remote, what, observer, {
    onOutput: (_bytes, _isReplay, consumed) => consumed(),
    onInputTaken(offset) {
      taken = offset;
      observer.onProgress(Math.min(taken, file.size), file.size);
      wake?.();
    },
  });
  const { readable, controller } = createTarPacker();
  const pack = async () => {
    const { name, size, lastModified } = file;
    const entry = controller.add({ name, size, mode: 0o644, mtime: new Date(lastModified) });
    await file.stream().pipeTo(entry);
    controller.finalize();
  };
  const input = new WritableStream<Uint8Array>({
    async write(bytes) {
      while (sent - taken > READ_AHEAD_BYTES) await new Promise<void>((resolve) => (wake = resolve));
      sent += bytes.length;
      caller.write(bytes);
    },
    close: () => caller.endInput(),
  });
  try {
    const sending = Promise.all([pack(), readable.pipeTo(input)]).catch((cause: unknown) => {
      throw new Error("the browser cannot read it; it may have changed", { cause });
    });
    await Promise.race([done, sending.then(() => done)]);
  } finally {
    controller.error(new Error("the upload has ended"));
    caller.leave();
  }
}

/** Gathers bytes in blobs, which the browser can move to its disk. */
class BlobBuffer {
  private readonly blobs: Blob[] = [];
  private loose: Uint8Array<ArrayBuffer>[] = [];
  private looseBytes = 0;

  add(bytes: Uint8Array): void {
    this.loose.push(bytes.slice());
    this.looseBytes += bytes.length;
    if (this.looseBytes < MAX_LOOSE_BYTES) return;
    this.blobs.push(new Blob(this.loose));
    this.loose = [];
    this.looseBytes = 0;
  }

  /** With any other type, a browser may change the name's extension. */
  toFile(name: string): File {
    return new File([...this.blobs, ...this.loose], name, { type: "application/octet-stream" });
  }
}

function checkSize(bytes: number): void {
  if (bytes <= MAX_DOWNLOAD_BYTES) return;
  throw new RangeError(`it is over ${MAX_DOWNLOAD_GIB} GiB, so use orch alloc cp`);
}

/** Takes in a tar, and keeps its one file, or else all of it. */
class Receiver {
  private readonly decoder = createTarDecoder({ strict: true });
  private readonly writer = this.decoder.writable.getWriter();
  private blobs = new BlobBuffer();
  private fileSize?: number;
  private received = 0;
  isFolder = false;

  constructor(private readonly observer: Observer) {}

  async write(bytes: Uint8Array): Promise<void> {
    const { fileSize } = this;
    this.received += bytes.length;
    if (fileSize === undefined) {
      checkSize(this.received);
      this.blobs.add(bytes);
    }
    this.observer.onProgress(Math.min(this.received, fileSize ?? Infinity), fileSize);
    await this.writer.write(bytes);
  }

  /** A failure comes out of read(). */
  close(): void {
    this.writer.close().catch(this.abort);
  }

  readonly abort = (cause: unknown): void => void this.writer.abort(cause);

  async read(): Promise<File> {
    const entries = this.decoder.readable.getReader();
    const { value: top } = await entries.read();
    if (!top) throw new Error("the node sent nothing");
    const name = top.header.name.replace(/^\.*\/*$|\/+$/, "") || "files";
    const isFile = top.header.type === "file";
    this.isFolder = top.header.type === "directory";
    if (isFile) {
      checkSize((this.fileSize = top.header.size));
      this.blobs = new BlobBuffer();
      await top.body.pipeTo(new WritableStream({ write: (bytes) => this.blobs.add(bytes) }));
    }
    for (let next = await entries.read(); !next.done; next = await entries.read()) {
      if (isFile) throw new Error("the node sent more than the file");
      checkSize(next.value.header.size);
      await next.value.body.cancel();
    }
    return this.blobs.toFile(isFile ? name : `${name}.tar`);
  }
}

export interface Download {
  file: File;
  /** What a folder lacks, and why. */
  leftOut?: string;
}

export async function download(remote: Remote, path: string, observer: Observer): Promise<Download> {
  const receiver = new Receiver(observer);
  const { caller, done } = start(remote, { Kind: "download", Target: path }, observer, {
    onOutput: (bytes, _isReplay, consumed) => void receiver.write(bytes).then(consumed, receiver.abort),
  });
  caller.endInput();
  // After a failure the tar lacks its end, so a folder that is read whole has only left things out.
  let complaint: Complaint | undefined;
  const ended = done.catch((error: unknown) => {
    if (!(error instanceof Complaint)) throw error;
    complaint = error;
  });
  try {
    const [file] = await Promise.all([receiver.read(), ended.then(() => receiver.close())]);
    if (complaint && !receiver.isFolder) throw complaint;
    return { file, leftOut: complaint?.message };
  } catch (error) {
    throw complaint ?? error;
  } finally {
    caller.leave();
  }
}
