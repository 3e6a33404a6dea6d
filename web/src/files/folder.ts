// The routes of one allocation's files, on orch's nodes and on Nomad's.
import type { Api } from "../api";

export const PAGE_SIZE = 1000;
const DOWNLOAD_TIMEOUT_MS = 3_600_000;

export interface Entry {
  Name: string;
  IsDir: boolean;
  Size: number;
  /** As Go writes it: "drwxr-xr-x". */
  FileMode: string;
  ModTime: string;
  LinkTarget?: string;
}

/** Nomad waits for ever to describe or read a named pipe. */
export function canOpen({ FileMode }: Entry): boolean {
  return !/[DpS?]/.test(FileMode);
}

export class AllocFolder {
  constructor(
    private readonly api: Api,
    private readonly id: string,
    private readonly where: { region: string; namespace: string },
    private readonly stop: AbortSignal,
  ) {}

  stat(path: string): Promise<Entry> {
    return this.api.get(this.route("stat"), { ...this.where, path }, this.stop);
  }

  /** Up to PAGE_SIZE entries, behind the name `after`. */
  async list(path: string, after: string): Promise<Entry[]> {
    const query = { ...this.where, path, per_page: String(PAGE_SIZE), next_token: after };
    const entries = await this.api.get<Entry[]>(this.route("ls"), query, this.stop);
    // Nomad has no pages, and sends everything.
    const start = entries.findIndex((entry) => entry.Name === after) + 1;
    return entries.slice(start, start + PAGE_SIZE);
  }

  /** Of a type that no browser runs, whatever the server called it. */
  async read(path: string, offset: number, size: number): Promise<Blob> {
    const type = "application/octet-stream";
    if (!size) return new Blob([], { type }); // To the route, a limit of 0 is none.
    const query = { ...this.where, path, offset: String(offset), limit: String(size) };
    const route = this.route("readat");
    const options = { signal: this.stop, timeoutMs: DOWNLOAD_TIMEOUT_MS };
    const response = await this.api.send("GET", route, query, options);
    const content = await response.blob().catch(() => undefined);
    if (content?.size !== size) throw new Error("The file was cut short. Try again.");
    return content.slice(0, size, type);
  }

  private route(verb: string): string {
    return `client/fs/${verb}/${encodeURIComponent(this.id)}`;
  }
}
