// The table of sessions: those that are live, or the history.
import type { Api, Query } from "../api";
import { openDialog } from "../dialog";
import { type Child, detailed, el, linkButton, notice, shortId, table } from "../dom";
import { liveList, pager, rowButton } from "../live-list";
import type { Mode } from "../protocol/frames";
import { type Route, href } from "../route";
import { copyOf, taskName } from "../task-name";
import { showDuration, showTime } from "../time";
import { confirmKill } from "./kill";
import { download } from "./recording/download";
import { type Session, UNKNOWN_STATE, fetchSession, isLive, labelOf, locate, ownerOf, showWork } from "./session";
import { explainState, showState } from "./state";
import { SteadyRows } from "./steady-rows";
import type { Sight } from "./viewer";

const PER_PAGE = "100";
const COLUMNS = ["Task", "Command", "Who", "Started", "State", "Actions"];

export interface ListContext {
  api: Api;
  attach(session: Session, mode: Mode): void;
  open(sight: Sight): void;
  linkTo(sight: Sight, ...content: Child[]): HTMLElement;
}

const sightOf = ({ Region, Namespace, ID }: Session): Sight => ({ region: Region, namespace: Namespace, id: ID });

function duration({ StartTime, EndTime }: Session): string {
  return EndTime ? `for ${showDuration(Date.parse(EndTime) - Date.parse(StartTime))}` : "";
}

function showRequest({ ID, Region: region, AccessRequestID: id }: Session): Child {
  return !!id && el("a", { id: `${ID}-request`, href: href("access", { region, id }) }, `Request ${shortId(id)}`);
}

/** Cells have a fixed height, so what is cut off shows on hover, and in the session's dialog. */
function cell(main: Child, ...details: Child[]): HTMLElement {
  const element = detailed(main, ...details);
  element.title = [...element.childNodes].map((part) => part.textContent).join("\n");
  return element;
}

async function downloadInDialog(api: Api, session: Session): Promise<void> {
  const dialog = openDialog(`Download ${labelOf(session)}`, "Close");
  await download(api, session, dialog.body, dialog.signal);
  if (!dialog.body.hasChildNodes()) dialog.close();
}

function actions(context: ListContext, session: Session): Child[] {
  const action = rowButton.bind(null, session.ID);
  const { May, KillPending } = session;
  const live = isLive(session);
  const readable = session.Recorded && May.Read;
  const shared = live && session.Tty && !KillPending;
  // Callers without a token all count as the owner, but may want to watch without taking over.
  const guest = !May.Own || !session.AccessorID;
  return [
    shared && May.Own && action("Take back", () => context.attach(session, "own")),
    shared && guest && May.Watch && action("Watch", () => context.attach(session, "watch")),
    shared && guest && May.Join && action("Join", () => context.attach(session, "write")),
    readable && action("Play", () => context.open(sightOf(session))),
    readable && !live && action("Download", () => void downloadInDialog(context.api, session)),
    !session.Recorded && !live && el("span", {}, "Not recorded"),
    live && May.Kill && !KillPending && action("Kill", () => confirmKill(context.api, session), "danger"),
  ];
}

function row(context: ListContext, session: Session): Child[] {
  const { ID, Attached } = session;
  const link = context.linkTo(sightOf(session), "Session ", el("code", {}, shortId(ID)));
  link.id = `${ID}-link`;
  return [
    cell(el("b", {}, taskName(session.JobID, session.Task)), `${copyOf(session)} · ${session.Namespace}`),
    cell(showWork(session), session.Reason),
    cell(ownerOf(session), showRequest(session), !!Attached?.length && `Here: ${Attached.join(", ")}`),
    cell(showTime(session.StartTime), duration(session), link),
    cell(showState(session), ...explainState(session)),
    el("div", { class: "actions" }, ...actions(context, session)),
  ];
}

function showEmpty({ page, region }: Route, isFiltered: boolean): HTMLElement {
  const advice = "You see your own, and those of others if your token allows it.";
  if (isFiltered) return notice("No sessions match", advice);
  const title = page === "sessions" ? "No live sessions" : "No sessions yet";
  return notice(title, advice, linkButton("Open a shell", href("tasks", { region })));
}

export function sessionList(context: ListContext, route: Route, filters: Query, stop: AbortSignal): HTMLElement {
  const live = route.page === "sessions";
  const query = {
    ...filters,
    region: route.region,
    namespace: "*",
    state: live ? "live" : "",
    reverse: "true",
    per_page: PER_PAGE,
    next_token: route.params.get("from") ?? "",
  };
  // It has ended, or newer ones have pushed it off the page.
  const learnState = async (session: Session) => {
    const unknown = { ...session, State: UNKNOWN_STATE, KillPending: false, Attached: null };
    rows.update(await fetchSession(context.api, locate(session), session.ID, stop).catch(() => unknown));
    list.redraw();
  };
  const rows = new SteadyRows(live, (session) => void learnState(session));
  const tidy = () => {
    rows.reset();
    list.redraw();
  };
  const draw = (sessions: Session[], next: string): Child[] => {
    // The live list grows at its end, where that moves nothing.
    const { shown, waiting } = rows.merge(live ? sessions.toReversed() : sessions);
    if (!shown.length) return [showEmpty(route, Object.keys(filters).length > 0), pager(route, next)];
    const unknown = shown.filter(({ State }) => State === UNKNOWN_STATE).length;
    const running = shown.filter(isLive).length - unknown;
    const ended = live ? shown.length - running : 0;
    const summary = live ? `${running || "No"} live session${running === 1 ? "" : "s"}` : "Newest first";
    const change = waiting ? `Show ${waiting} new` : unknown ? "Refresh" : ended > 0 && `Clear ${ended} ended`;
    return [
      el(
        "div",
        { class: "actions list-head" },
        el("span", {}, summary),
        change && Object.assign(rowButton("list", change, tidy), { id: "list-tidy" }),
      ),
      table(COLUMNS, shown.map((session) => row(context, session)), "records"),
      pager(route, next),
    ];
  };
  const list = liveList<Session>(context.api, "sessions", query, stop, { noun: "sessions", draw });
  return list;
}
