// Where the user is, as the URL's fragment: #/PAGE?region=... No server or proxy sees it.
const PAGES = ["tasks", "terminals", "files", "sessions", "history", "access", "exec"] as const;
export type Page = (typeof PAGES)[number];

export interface Route {
  page: Page;
  /** Empty for the server's own. */
  region: string;
  params: URLSearchParams;
}

export function readRoute(): Route {
  const [, name, query] = /^#\/(\w+)\??(.*)$/s.exec(location.hash) ?? [];
  const params = new URLSearchParams(query);
  const page = PAGES.find((each) => each === name) ?? "tasks";
  return { page, region: params.get("region") ?? "", params };
}

export function href(page: Page, params: Record<string, string>): string {
  const query = new URLSearchParams(Object.entries(params).filter(([, is]) => is)).toString();
  return `#/${page}${query && "?"}${query}`;
}

export function filesLink(region: string, alloc: { ID: string; Namespace: string }, path = ""): string {
  return href("files", { region, namespace: alloc.Namespace, alloc: alloc.ID, path });
}
