// What the history is searched for and narrowed to. The address holds it all.
import type { Query } from "../api";
import { el, field, input, linkButton, onSubmit } from "../dom";
import { type Route, href } from "../route";

const NAMES = ["text", "since", "until", "job", "who"] as const;

/** Those that are set, named as in the API. Times are RFC 3339, so a link means the same anywhere. */
export function readFilters({ params }: Route): Query {
  return Object.fromEntries(NAMES.map((name) => [name, params.get(name) ?? ""] as const).filter(([, is]) => is));
}

function toLocal(time = ""): string {
  const date = new Date(time);
  if (Number.isNaN(date.getTime())) return "";
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

/** `onRepeat` is called for a search that would not change the address. */
export function filterForm(route: Route, onRepeat: () => void): HTMLElement {
  const { region } = route;
  const set = readFilters(route);
  const control = (name: string, attributes: Record<string, string>) =>
    input({ class: "input", id: `filter-${name}`, maxlength: "256", value: set[name] ?? "", ...attributes });
  const time = (name: string) => control(name, { type: "datetime-local", max: "9999-12-31T23:59", value: toLocal(set[name]) });
  const text = control("text", { type: "search", placeholder: "In commands and recordings" });
  const job = control("job", { placeholder: "Any, or web-*" });
  const who = control("who", { placeholder: "Anyone" });
  const since = time("since");
  const until = time("until");
  const form = el(
    "form",
    { class: "filters", role: "search" },
    field("Text", text),
    field("Job", job),
    field("Who", who),
    field("Since", since),
    field("Until", until),
    el(
      "div",
      { class: "actions" },
      el("button", { class: "button primary", id: "filter-submit" }, "Search"),
      Object.keys(set).length > 0 && linkButton("Clear", href("history", { region })),
    ),
  );
  onSubmit(form, () => {
    const utc = ({ value }: HTMLInputElement) => value && new Date(value).toISOString().replace(".000", "");
    const names = { job: job.value.trim(), who: who.value.trim() };
    const address = href("history", { region, text: text.value, ...names, since: utc(since), until: utc(until) });
    if (address === location.hash) onRepeat();
    else location.hash = address;
  });
  return form;
}
