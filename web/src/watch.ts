// Keeps a list up to date with blocking queries.
//
// A browser has six connections to a host for all its tabs, and a blocking query occupies one. So a
// page watches one list at a time, only the focused page blocks, and a hidden one asks nothing.
import { type Api, type Query, hasStatus, sleep } from "./api";

const WAIT_S = 50;
const SHORT_WAIT_KEPT_MS = 300_000;
const UNFOCUSED_PAUSE_MS = 3000;
const MIN_PAUSE_MS = 200;
const MAX_RETRY_MS = 10_000;

export interface Watcher<T> {
  onList(items: T[], nextToken: string): void;
  /** It goes on trying; onList follows once that works. */
  onError(error: unknown): void;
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
    if (asked - shortenedAt > SHORT_WAIT_KEPT_MS) waitS = WAIT_S;
    try {
      const wait = blocking ? `${waitS}s` : "1ms";
      const response = await api.send("GET", path, { ...query, index, wait }, signal);
      const answered = performance.now();
      const latest = response.headers.get("X-Nomad-Index") ?? "";
      if (index && latest === index) {
        await response.body?.cancel();
      } else {
        const items = (await response.json()) as T[] | null;
        signal.throwIfAborted();
        watcher.onList(items ?? [], response.headers.get("X-Nomad-NextToken") ?? "");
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
