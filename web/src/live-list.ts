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
  return el(
    "div",
    { class: "actions" },
    !!params.get("from") && linkButton("Newest", href(page, { region })),
    nextToken !== "" && linkButton("Older", href(page, { region, from: nextToken })),
  );
}

export function liveList<T>(
  api: Api,
  path: string,
  query: Query,
  stop: AbortSignal,
  view: ListView<T>,
): HTMLElement {
  const warning = el("div");
  const content = el("div", {}, el("p", { class: "notice" }, `Loading ${view.noun}…`));
  const showList = (items: T[], next: string) => {
    const focused = document.activeElement?.id;
    fill(warning);
    fill(content, ...view.draw(items, next));
    if (focused) document.getElementById(focused)?.focus();
  };
  const showError = (error: unknown) => {
    const denied = hasStatus(error, 403);
    const advice = "Sign in with a token for this region, or choose another region.";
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
    onList: (items, next) => redraw(() => showList(items, next)),
    onError: (error) => redraw(() => showError(error)),
  });
  return el("div", {}, warning, content);
}
