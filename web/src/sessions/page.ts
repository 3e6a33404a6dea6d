// The pages Sessions and History, and the address of the session that is open over them.
import type { Api } from "../api";
import { type Child, el, fill } from "../dom";
import type { Mode } from "../protocol/frames";
import { type Route, href } from "../route";
import { filterForm, readFilters } from "./filters";
import { type ListContext, sessionList } from "./list";
import { Search } from "./search";
import type { Session } from "./session";
import { type Sight, openViewer, readSight, sightParams } from "./viewer";

function header(isLive: boolean): HTMLElement {
  const about = isLive
    ? "Commands that are running now. Everyone in a session sees who comes and goes."
    : "Every session that is still kept, with its recording.";
  return el("header", {}, el("h1", {}, isLive ? "Live sessions" : "History"), el("p", {}, about));
}

export class SessionsPage {
  readonly element = el("section", { class: "page sessions", "aria-label": "Sessions" });

  constructor(
    private readonly api: Api,
    private readonly onAttach: (session: Session, mode: Mode) => void,
  ) {}

  follow(route: Route, stop: AbortSignal): void {
    const { page, region, params } = route;
    const isLive = page === "sessions";
    const filters = isLive ? {} : readFilters(route);
    const listParams = { region, ...filters, from: params.get("from") ?? "" };
    const addressOf = (sight: Sight) => href(page, { ...listParams, ...sightParams(sight) });
    /** `leave` runs if the user closes the dialog, and not if it closes because they went elsewhere. */
    const view = (sight: Sight, leave: () => void) => {
      const address = location.hash;
      const { signal } = openViewer(this.api, sight);
      signal.addEventListener("abort", () => !stop.aborted && location.hash === address && leave());
    };
    // These change the address without an event, so the list under the dialog stays as it is.
    const open = (sight: Sight) => {
      const before = location.hash;
      history.pushState(history.state, "", addressOf(sight));
      view(sight, () => history.pushState(history.state, "", before));
    };
    const linkTo = (sight: Sight, ...content: Child[]) => {
      const link = el("a", { href: addressOf(sight) }, ...content);
      link.addEventListener("click", (event) => {
        if (event.ctrlKey || event.metaKey || event.shiftKey) return;
        event.preventDefault();
        open(sight);
      });
      return link;
    };
    const context: ListContext = { api: this.api, attach: this.onAttach, open, linkTo };

    const body = el("div");
    const search = () => {
      if (filters.text) fill(body, new Search(this.api, { ...filters, region, namespace: "*" }, linkTo, stop).element);
    };
    const focused = this.element.contains(document.activeElement) && document.activeElement?.id;
    fill(this.element, header(isLive), !isLive && filterForm(route, search), body);
    if (focused) document.getElementById(focused)?.focus();

    const linked = readSight(params);
    if (linked) view(linked, () => (location.hash = href(page, listParams)));
    else if (filters.text) search();
    else fill(body, sessionList(context, route, filters, stop));
  }
}
