// The user's access requests, and those that they may decide.
import type { Api } from "../api";
import type { Identity } from "../auth";
import { openDialog } from "../dialog";
import { type Child, badge, detailed, el, field, fill, input, linkButton, notice, shortId, table } from "../dom";
import { liveList, pager, rowButton } from "../live-list";
import { type Route, href } from "../route";
import { showDuration, showTime } from "../time";
import { watch } from "../watch";
import { type AccessRequest, DURATION_INPUT, type Verb } from "./request";
import { decide, describe, dialogForm, lengthOf, prose, quote } from "./request";

const COLUMNS = ["Job", "Reason", "Who", "Asked", "State", "Actions"];
const PER_PAGE = "200";
const TONES = { pending: "warn", approved: "ok", denied: "danger", revoked: "", expired: "" };
const EFFECTS: Record<Verb, string> = {
  Approve: "They can run any command in this job, from now until the time is up. It is recorded.",
  Deny: "They see your comment, and can ask again.",
  Revoke: "The request ends at once, and so do the sessions that it allows.",
};

const awaitsUser = (request: AccessRequest) => request.State === "pending" && request.May.Approve;
const isOpen = ({ State }: AccessRequest) => State === "pending" || State === "approved";

/** Keeps `tally` at the number of requests that wait for the user's answer. */
export function countWaiting(api: Api, region: string, stop: AbortSignal, tally: HTMLElement): void {
  const show = (count: number) => fill(tally, count > 0 && String(count));
  stop.addEventListener("abort", () => show(0));
  void watch<AccessRequest>(api, "access/requests", { region, namespace: "*", state: "pending" }, stop, {
    onList: (requests) => show(requests.filter(awaitsUser).length),
    onError: () => show(0),
  });
}

function drawTimeLeft(time: HTMLTimeElement): HTMLElement {
  const text = `${showDuration(Date.parse(time.dateTime) - Date.now())} left`;
  if (time.textContent !== text) fill(time, text);
  return time;
}

function showState(request: AccessRequest): HTMLElement {
  const { State, DecidedBy, RevokedBy, ExpirationTime } = request;
  const decision = State === "denied" ? "Denied" : "Approved";
  return detailed(
    badge(State, TONES[State]),
    State === "approved" && !!ExpirationTime && drawTimeLeft(el("time", { datetime: ExpirationTime })),
    DecidedBy && prose(`${decision} by ${DecidedBy}`),
    quote(request.Comment),
    RevokedBy && prose(`Revoked by ${RevokedBy}`),
    quote(request.RevokeComment),
  );
}

export class AccessPage {
  readonly element = el("section", { class: "page access", "aria-label": "Access" });

  constructor(
    private readonly api: Api,
    private readonly identity: () => Identity,
    private readonly onShowTasks: (namespace: string, job: string) => void,
  ) {}

  /** With `id` in the route, only that request is shown. */
  follow(route: Route, stop: AbortSignal): void {
    const { region, params } = route;
    const id = params.get("id") ?? "";
    const from = params.get("from") ?? "";
    const query = { region, namespace: "*", prefix: id, reverse: "true", per_page: PER_PAGE, next_token: from };
    const list = liveList<AccessRequest>(this.api, "access/requests", query, stop, {
      noun: "requests",
      draw: (requests, next) =>
        id ? this.one(requests, region) : [...this.all(requests, region), pager(route, next)],
    });
    const about = "Requests to run commands in a job for a while. Another person decides each.";
    fill(this.element, el("header", {}, el("h1", {}, "Access"), el("p", {}, about)), list);
    const clock = setInterval(() => list.querySelectorAll("time").forEach(drawTimeLeft), 1000);
    stop.addEventListener("abort", () => clearInterval(clock));
  }

  private one(found: AccessRequest[], region: string): Child[] {
    const back = linkButton("All requests", href("access", { region }));
    if (!found.length) return [notice("No such request", "It is no longer kept, or you may not see it.", back)];
    return [this.table(found), el("div", { class: "actions" }, back)];
  }

  private all(requests: AccessRequest[], region: string): Child[] {
    if (!requests.length) {
      const advice = "To ask for access, open a task in which you have no shell.";
      return [notice("No requests", advice, linkButton("Choose a task", href("tasks", { region })))];
    }
    const open = requests.filter((request) => isOpen(request) && !awaitsUser(request));
    const sections = {
      "Waiting for your answer": requests.filter(awaitsUser),
      Yours: open.filter((request) => this.isOwn(request)),
      "Other people's": open.filter((request) => !this.isOwn(request)),
      Ended: requests.filter((request) => !isOpen(request)),
    };
    return Object.entries(sections).flatMap(([title, part]) =>
      part.length ? [el("h2", {}, title), this.table(part)] : [],
    );
  }

  private isOwn(request: AccessRequest): boolean {
    return request.Person === this.identity().person;
  }

  private table(requests: AccessRequest[]): HTMLElement {
    const rows = requests.map((request) => [
      detailed(el("b", {}, request.JobID), `${shortId(request.ID)} · ${request.Namespace}`),
      prose(request.Reason),
      el("span", { class: "prose", title: request.Person }, request.PersonName),
      detailed(showTime(request.CreateTime), `for ${lengthOf(request)}`),
      showState(request),
      el("div", { class: "actions" }, ...this.actions(request)),
    ]);
    return table(COLUMNS, rows, "records");
  }

  private actions(request: AccessRequest): Child[] {
    const { ID, State, May } = request;
    const action = (verb: Verb, kind: string, label: string = verb) =>
      May[verb] && rowButton(ID, label, () => this.confirm(request, verb, label), kind);
    const isOwn = this.isOwn(request);
    const showTasks = () => this.onShowTasks(request.Namespace, request.JobID);
    return [
      isOwn && State === "approved" && rowButton(ID, "Show tasks", showTasks),
      action("Approve", "primary"),
      action("Deny", "danger"),
      !May.Deny && action("Revoke", "danger", isOwn && State === "pending" ? "Withdraw" : "Revoke"),
    ];
  }

  private confirm(request: AccessRequest, verb: Verb, label: string): void {
    const dialog = openDialog(`${label} this request?`, "Cancel");
    const shorter = input({ ...DURATION_INPUT, required: false, placeholder: "As asked" });
    const comment = el("input", { class: "input", autocomplete: "off" });
    const fields = [field("Comment (optional)", comment)];
    if (verb === "Approve") fields.unshift(field("For a shorter time (optional), such as 30m", shorter));
    const submit = el("button", { class: verb === "Approve" ? "button primary" : "button danger" }, label);
    const form = dialogForm(dialog, submit, fields, async () => {
      await decide(this.api, request, verb, { Duration: shorter.value.trim() || undefined, Comment: comment.value });
      dialog.close();
    });
    fill(dialog.body, el("p", {}, EFFECTS[verb]), describe(request), form);
  }
}
