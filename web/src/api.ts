// The HTTP API. The token travels only in a header.
const TIMEOUT_MS = 90_000;

/** The page is served from ui/, wherever a proxy has put that. */
export const base = new URL("../", location.href);

export type Query = Record<string, string>;

export interface SendOptions {
  /** Sent as JSON. */
  body?: unknown;
  signal?: AbortSignal;
  timeoutMs?: number;
}

export class ApiError extends Error {
  /** `status` is 0 if no answer came. */
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

export function hasStatus(error: unknown, ...statuses: number[]): boolean {
  return error instanceof ApiError && statuses.includes(error.status);
}

export function explain(error: unknown): string {
  const text = error instanceof Error ? error.message : String(error);
  return /[.?]$/.test(text) ? text : `${text}.`;
}

export function sleep(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

export class Api {
  constructor(
    private readonly token: () => string,
    private readonly onDenied?: () => void,
    /** Ends every request, those under way and later ones. */
    private readonly stop?: AbortSignal,
  ) {}

  /** Throws ApiError unless the answer is a success. Empty parameters are left out. */
  async send(
    method: string,
    path: string,
    query: Query,
    { body, signal, timeoutMs = TIMEOUT_MS }: SendOptions = {},
  ): Promise<Response> {
    const url = new URL(`v1/${path}`, base);
    url.search = new URLSearchParams(Object.entries(query).filter(([, is]) => is)).toString();
    const token = this.token();
    const response = await fetch(url, {
      method,
      headers: token ? { "X-Nomad-Token": token } : {},
      body: body === undefined ? null : JSON.stringify(body),
      cache: "no-store",
      // A redirect would take the token along.
      redirect: "error",
      signal: AbortSignal.any([AbortSignal.timeout(timeoutMs), signal, this.stop].filter((each) => !!each)),
    }).catch(() => {
      throw new ApiError(0, "The server cannot be reached.");
    });
    if (response.ok) return response;
    if (response.status === 403) this.onDenied?.();
    const isProxyPage = response.headers.get("Content-Type")?.includes("html");
    const text = isProxyPage ? "" : (await response.text()).trim().slice(0, 500);
    throw new ApiError(response.status, text || `The server answered ${response.status}.`);
  }

  async get<T>(path: string, query: Query = {}, signal?: AbortSignal): Promise<T> {
    return (await (await this.send("GET", path, query, { signal })).json()) as T;
  }

  async put<T>(path: string, query: Query, body: unknown): Promise<T> {
    return (await (await this.send("PUT", path, query, { body })).json()) as T;
  }
}
