// Keeps a list up to date with blocking queries. A single record comes as a list of one.
//
// A browser has six connections to a host for all its tabs, and a blocking query occupies one. So a
// page watches three lists at most, only the focused page blocks, and a hidden one asks nothing.
import { type Api, type Query, hasStatus, sleep } from "./api";

const WAIT_S = 50;
const SHORT_WAIT_LASTS_MS = 300_000;
const UNFOCUSED_PAUSE_MS = 3000;
const MIN_PAUSE_MS = 200;
const MAX_RETRY_MS = 10_000;
const JOINED_WAIT_S = 3;

export interface Watcher<T> {
  onList(items: T[], nextToken: string): void;
  /** The watch keeps retrying; onList follows once it succeeds. */
  onError(error: unknown): void;
}

const nextTokenOf = (response: Response) => response.headers.get("X-Nomad-NextToken") ?? "";

/** The server may end a page early. This reads on until `per_page` items are there, or all. */
async function fillPage<T>(api: Api, path: string, query: Query, first: Response, signal: AbortSignal) {
  const items = [(await first.json()) ?? []].flat() as T[];
  const size = Number(query.per_page ?? 0);
  let nextToken = nextTokenOf(first);
  let isJoined = false;
  while (nextToken && items.length < size) {
    const rest = { ...query, per_page: String(size - items.length), next_token: nextToken };
    const response = await api.send("GET", path, rest, { signal });
    items.push(...(((await response.json()) as T[] | null) ?? []));
    nextToken = nextTokenOf(response);
    isJoined = true;
  }
  return { items, nextToken, isJoined };
}

/** Watches until `stop` is aborted. */
export async function watch<T>(
  api: Api,
  path: string,
  query: Query,
  stop: AbortSignal,
  watcher: Watcher<T>,
): Promise<void> {
  let round = new AbortController();
  let blocking = false;
  const interrupt = () => round.abort();
  stop.addEventListener("abort", interrupt);
  addEventListener("blur", () => blocking && interrupt(), { signal: stop });
  addEventListener("online", interrupt, { signal: stop });
  document.addEventListener("visibilitychange", interrupt, { signal: stop });

  let index = "";
  // The index covers only the first page, so a list of several is read anew every few seconds.
  let isJoined = false;
  let failures = 0;
  let waitS = WAIT_S;
  let shortenedAt = 0;
  while (!stop.aborted) {
    round = new AbortController();
    const { signal } = round;
    const interrupted = new Promise((resolve) => signal.addEventListener("abort", resolve));
    if (document.hidden) {
      await interrupted;
      continue;
    }
    const focused = document.hasFocus();
    blocking = focused && index !== "";
    let pauseMs = focused ? MIN_PAUSE_MS : UNFOCUSED_PAUSE_MS;
    const asked = performance.now();
    // What looked like a proxy's timeout may have been a brief outage.
    if (asked - shortenedAt > SHORT_WAIT_LASTS_MS) waitS = WAIT_S;
    try {
      const wait = blocking ? `${isJoined ? Math.min(waitS, JOINED_WAIT_S) : waitS}s` : "1ms";
      const response = await api.send("GET", path, { ...query, index, wait }, { signal });
      const answered = performance.now();
      const latest = response.headers.get("X-Nomad-Index") ?? "";
      if (index && latest === index && !isJoined) {
        await response.body?.cancel();
      } else {
        const page = await fillPage<T>(api, path, query, response, signal);
        signal.throwIfAborted();
        isJoined = page.isJoined;
        watcher.onList(page.items, page.nextToken);
      }
      index = latest;
      failures = 0;
      // A long list that changes all the time must leave the page to the terminals.
      pauseMs = Math.max(pauseMs, Math.min(10 * (performance.now() - answered), MAX_RETRY_MS));
    } catch (error) {
      if (signal.aborted) continue;
      const heldS = (performance.now() - asked) / 1000;
      if (blocking && heldS > 1 && hasStatus(error, 0, 502, 504)) {
        // Likely a proxy's idle timeout: stay under it. A real outage fails the next round too.
        waitS = Math.max(1, Math.floor(heldS * 0.7));
        shortenedAt = performance.now();
        continue;
      }
      index = "";
      waitS = WAIT_S;
      pauseMs = Math.min(500 * 2 ** failures++, MAX_RETRY_MS);
      watcher.onError(error);
    }
    blocking = false;
    await Promise.race([sleep(pauseMs), interrupted]);
  }
}
