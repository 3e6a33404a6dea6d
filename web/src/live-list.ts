// The body of a page that shows a watched list.
import { type Api, type Query, explain, hasStatus } from "./api";
import { problem } from "./dialog";
import { type Child, betweenClicks, button, el, fill, linkButton, notice } from "./dom";
import { type Route, href } from "./route";
import { watch } from "./watch";

export interface ListView<T> {
  /** What is listed, in the plural. */
  noun: string;
  draw(items: T[], nextToken: string): Child[];
}

/** A button in a record's row, which keeps the focus when the list is drawn anew. */
export function rowButton(recordId: string, label: string, act: () => void, kind = ""): HTMLElement {
  return Object.assign(button(label, act, kind), { id: `${recordId}-${label.replaceAll(" ", "-")}` });
}

/** For a list that is newest first, and whose page begins at the route's `from`. */
export function pager({ page, region, params }: Route, nextToken: string): HTMLElement {
  const kept = { ...Object.fromEntries(params), region };
  const link = (label: string, from: string) =>
    Object.assign(linkButton(label, href(page, { ...kept, from })), { id: `pager-${label}` });
  return el(
    "div",
    { class: "actions" },
    !!params.get("from") && link("Newest", ""),
    nextToken !== "" && link("Older", nextToken),
  );
}

/** `redraw` draws the latest list again. */
export function liveList<T>(
  api: Api,
  path: string,
  query: Query,
  stop: AbortSignal,
  view: ListView<T>,
): HTMLElement & { redraw(): void } {
  const warning = el("div", { class: "list-warning" });
  const content = el("div", { class: "list", tabindex: "-1" }, el("p", { class: "notice" }, `Loading ${view.noun}…`));
  let latest: { items: T[]; next: string } | undefined;
  const showList = () => {
    if (!latest) return;
    const focused = content.contains(document.activeElement) && document.activeElement;
    fill(content, ...view.draw(latest.items, latest.next));
    if (focused) (document.getElementById(focused.id) ?? content).focus({ preventScroll: true });
  };
  const showError = (error: unknown) => {
    const denied = hasStatus(error, 403);
    const advice = "Sign in with a token for this region, or choose another region.";
    if (denied) latest = undefined;
    if (denied || !content.querySelector("table")) fill(content);
    fill(
      warning,
      denied
        ? notice(`You may not list ${view.noun} here`, advice)
        : problem(`The list is not live. ${explain(error)} Trying again…`),
    );
  };
  const redraw = betweenClicks(content);
  void watch<T>(api, path, query, stop, {
    onList: (items, next) => {
      latest = { items, next };
      fill(warning);
      redraw(showList);
    },
    onError: showError,
  });
  // Above the list, a warning would move its rows.
  return Object.assign(el("div", {}, content, warning), { redraw: () => redraw(showList) });
}
