// The sessions that the token may see: those that are live, or all of them, newest first.
import { type Api, explain, hasStatus } from "../api";
import { openDialog, problem } from "../dialog";
import { type Child, betweenClicks, button, el, facts, fill, notice, shortId } from "../dom";
import type { Mode } from "../protocol/frames";
import { type Route, href } from "../route";
import { watch } from "../watch";
import { download, play } from "./recording";
import { type Session, explainRefusal, labelOf, locate, ownerOf, showWork } from "./session";

const PER_PAGE = "100";
const COLUMNS = ["Task", "Command", "Who", "Started", "State", "Actions"];
const TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

function duration({ StartTime, EndTime }: Session): string {
  if (!EndTime) return "";
  const seconds = Math.max(0, Math.round((Date.parse(EndTime) - Date.parse(StartTime)) / 1000));
  if (seconds < 120) return `for ${seconds} s`;
  return seconds < 7200 ? `for ${Math.round(seconds / 60)} min` : `for ${(seconds / 3600).toFixed(1)} h`;
}

function badge({ State, ExitCode, Cause }: Session): HTMLElement {
  const exited = State === "ended" && ExitCode !== null && !Cause;
  const ended = State === "ended" ? (exited && ExitCode ? "danger" : "") : undefined;
  const tone = ended ?? { running: "ok", lost: "danger" }[State] ?? "warn";
  const dot = el("span", { class: `dot ${tone}` });
  return el("span", { class: "state" }, dot, exited ? `exit ${ExitCode}` : State);
}

function cell(main: Child, ...details: string[]): HTMLElement {
  return el("td", {}, main, ...details.filter(Boolean).map((text) => el("small", {}, text)));
}

export class SessionsPage {
  readonly element = el("section", { class: "sessions", "aria-label": "Sessions" });

  constructor(
    private readonly api: Api,
    private readonly accessorId: () => string,
    private readonly onAttach: (session: Session, mode: Mode) => void,
  ) {}

  follow({ page, region, params }: Route, stop: AbortSignal): void {
    const live = page === "sessions";
    const from = params.get("from") ?? "";
    const warning = el("div");
    const content = el("div", {}, el("p", { class: "notice" }, "Loading sessions…"));
    const link = (text: string, to: string) => el("a", { class: "button", href: to }, text);
    const about = live
      ? "Commands that are running now. Everyone in a session sees who comes and goes."
      : "Every session that is still kept, with its recording.";
    const heading = el("h1", {}, live ? "Live sessions" : "History");
    fill(this.element, el("header", {}, heading, el("p", {}, about)), warning, content);

    const empty = notice(
      live ? "No live sessions" : "No sessions yet",
      "You see your own, and those of others if your token allows it.",
      link("Open a shell", href("tasks", { region })),
    );
    const query = {
      region,
      namespace: "*",
      state: live ? "live" : "",
      reverse: "true",
      per_page: PER_PAGE,
      next_token: from,
    };
    const showList = (sessions: Session[], next: string) => {
      const focused = document.activeElement?.id;
      fill(warning);
      fill(
        content,
        sessions.length ? this.table(sessions) : empty,
        el(
          "div",
          { class: "actions" },
          from !== "" && link("Newest", href(page, { region })),
          next !== "" && link("Older", href(page, { region, from: next })),
        ),
      );
      if (focused) document.getElementById(focused)?.focus();
    };
    const showError = (error: unknown) => {
      const denied = hasStatus(error, 403);
      const advice = "Sign in with a token for this region, or choose another region.";
      if (denied || !content.querySelector("table")) fill(content);
      fill(
        warning,
        denied
          ? notice("You may not list sessions here", advice)
          : problem(`The list is not live. ${explain(error)} Trying again…`),
      );
    };
    const redraw = betweenClicks(content);
    void watch<Session>(this.api, "sessions", query, stop, {
      onList: (sessions, next) => redraw(() => showList(sessions, next)),
      onError: (error) => redraw(() => showError(error)),
    });
  }

  private table(sessions: Session[]): HTMLElement {
    const head = el("tr", {}, ...COLUMNS.map((name) => el("th", { scope: "col" }, name)));
    const rows = sessions.map((session) => this.row(session));
    return el("table", {}, el("thead", {}, head), el("tbody", {}, ...rows));
  }

  private row(session: Session): HTMLElement {
    const { JobID, Task, Attached, RecordingError } = session;
    return el(
      "tr",
      {},
      cell(
        el("span", {}, el("b", {}, JobID), ` / ${Task}`),
        `${shortId(session.AllocID)} · ${session.Namespace}`,
      ),
      cell(showWork(session), session.Reason),
      cell(ownerOf(session), Attached?.length ? `Here: ${Attached.join(", ")}` : ""),
      cell(TIME.format(new Date(session.StartTime)), duration(session)),
      cell(
        badge(session),
        session.KillPending ? "Kill pending" : "",
        session.Cause,
        session.Caveat,
        RecordingError && `Recording failed: ${RecordingError}`,
      ),
      cell(el("div", { class: "actions" }, ...this.actions(session))),
    );
  }

  private actions(session: Session): Child[] {
    const action = (label: string, act: () => void, kind = "") => {
      const element = button(label, act, kind);
      element.id = `${session.ID}-${label.replace(" ", "-")}`;
      return element;
    };
    const live = session.State !== "ended" && session.State !== "lost";
    const { May } = session;
    const readable = session.Recorded && May.Read;
    const shared = live && session.Tty;
    const own = session.AccessorID === this.accessorId();
    // Callers without a token all count as the owner, but may want to watch without taking over.
    const guest = !own || !session.AccessorID;
    return [
      shared && own && action("Take back", () => this.onAttach(session, "own")),
      shared && guest && May.Watch && action("Watch", () => this.onAttach(session, "watch")),
      shared && guest && May.Join && action("Join", () => this.onAttach(session, "write")),
      readable && action("Play", () => void play(this.api, session)),
      readable && !live && action("Download", () => void download(this.api, session)),
      !session.Recorded && !live && el("span", {}, "Not recorded"),
      live && May.Kill && action("Kill", () => this.confirmKill(session), "danger"),
    ];
  }

  private confirmKill(session: Session): void {
    const dialog = openDialog("Kill this session?", "Cancel");
    const outcome = el("div");
    fill(
      dialog.body,
      el("p", {}, "Its command is hung up, and everyone attached is told."),
      session.InNomad &&
        !session.Shim &&
        problem("The command may run on, because it has no shim and Nomad cannot end an exec."),
      facts({
        Task: labelOf(session),
        Command: showWork(session),
        Who: ownerOf(session),
        Session: el("code", {}, session.ID),
      }),
      outcome,
    );
    const kill = () => {
      this.api.send("DELETE", `session/${session.ID}`, locate(session)).then(
        dialog.close,
        (error: unknown) => fill(outcome, problem(explainRefusal(error, "session-kill"))),
      );
    };
    dialog.actions.append(button("Kill session", kill, "danger"));
  }
}
