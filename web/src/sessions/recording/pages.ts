// Reads a recording from the server, a page at a time.
import { type Api, hasStatus, sleep } from "../../api";
import { type Session, locate } from "../session";

const MAX_BUSY_TRIES = 20;
const BUSY_PAUSE_MS = 500;

interface Page {
  NextCursor: string;
  Missing: string[] | null;
}

/** Where a page of a transcript starts. Both are empty for the first. */
export interface TextPlace {
  NextCursor: string;
  Screen: string;
}

async function whenNotBusy<T>(ask: () => Promise<T>): Promise<T> {
  for (let tries = 1; ; tries++) {
    try {
      return await ask();
    } catch (error) {
      if (!hasStatus(error, 429) || tries === MAX_BUSY_TRIES) throw error;
      await sleep(BUSY_PAUSE_MS);
    }
  }
}

/** The pages of asciicast. Throws once they come to more than `maxMib`. */
export async function* readCast(api: Api, session: Session, maxMib: number, signal: AbortSignal) {
  let cursor = "";
  let length = 0;
  do {
    const query = { ...locate(session), cursor };
    const path = `session/${session.ID}/recording`;
    const page = await whenNotBusy(() => api.get<Page & { Cast: string }>(path, query, signal));
    length += page.Cast.length;
    if (length > maxMib * 2 ** 20) {
      throw new Error(`The page takes only ${maxMib} MiB of it. For all, use: orch session export ${session.ID}`);
    }
    yield page;
    cursor = page.NextCursor;
  } while (cursor);
}

export async function readText(api: Api, session: Session, place: TextPlace, signal: AbortSignal) {
  const { NextCursor: cursor, Screen } = place;
  const query = { ...locate(session), cursor };
  const options = { body: cursor ? { Screen } : undefined, signal };
  const path = `session/${session.ID}/transcript`;
  const response = await whenNotBusy(() => api.send(cursor ? "PUT" : "GET", path, query, options));
  return (await response.json()) as Page & TextPlace & { Text: string };
}
