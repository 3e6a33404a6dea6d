// The sessions that the token may see: those that are live, or all of them, newest first.
import type { Api } from "../api";
import { openDialog, problem } from "../dialog";
import { type Child, badge, button, detailed, el, facts, fill, linkButton, notice, shortId, table } from "../dom";
import { liveList, pager, rowButton } from "../live-list";
import type { Mode } from "../protocol/frames";
import { type Route, href } from "../route";
import { showDuration, showTime } from "../time";
import { download, play } from "./recording";
import { type Session, explainRefusal, labelOf, locate, ownerOf, showWork } from "./session";

const PER_PAGE = "100";
const COLUMNS = ["Task", "Command", "Who", "Started", "State", "Actions"];

function duration({ StartTime, EndTime }: Session): string {
  return EndTime ? `for ${showDuration(Date.parse(EndTime) - Date.parse(StartTime))}` : "";
}

function showState({ State, ExitCode, Cause }: Session): HTMLElement {
  const exited = State === "ended" && ExitCode !== null && !Cause;
  const ended = State === "ended" ? (exited && ExitCode ? "danger" : "") : undefined;
  const tone = ended ?? { running: "ok", lost: "danger" }[State] ?? "warn";
  return badge(exited ? `exit ${ExitCode}` : State, tone);
}

function showRequest({ Region: region, AccessRequestID: id }: Session): Child {
  return !!id && el("a", { href: href("access", { region, id }) }, `Request ${shortId(id)}`);
}

export class SessionsPage {
  readonly element = el("section", { class: "page sessions", "aria-label": "Sessions" });

  constructor(
    private readonly api: Api,
    private readonly onAttach: (session: Session, mode: Mode) => void,
  ) {}

  follow(route: Route, stop: AbortSignal): void {
    const { page, region, params } = route;
    const live = page === "sessions";
    const from = params.get("from") ?? "";
    const about = live
      ? "Commands that are running now. Everyone in a session sees who comes and goes."
      : "Every session that is still kept, with its recording.";
    const heading = el("h1", {}, live ? "Live sessions" : "History");
    const empty = notice(
      live ? "No live sessions" : "No sessions yet",
      "You see your own, and those of others if your token allows it.",
      linkButton("Open a shell", href("tasks", { region })),
    );
    const query = {
      region,
      namespace: "*",
      state: live ? "live" : "",
      reverse: "true",
      per_page: PER_PAGE,
      next_token: from,
    };
    const list = liveList<Session>(this.api, "sessions", query, stop, {
      noun: "sessions",
      draw: (sessions, next) => [
        sessions.length ? table(COLUMNS, sessions.map(this.row.bind(this)), "records") : empty,
        pager(route, next),
      ],
    });
    fill(this.element, el("header", {}, heading, el("p", {}, about)), list);
  }

  private row(session: Session): Child[] {
    const { JobID, Task, Attached, RecordingError } = session;
    return [
      detailed(
        el("span", {}, el("b", {}, JobID), ` / ${Task}`),
        `${shortId(session.AllocID)} · ${session.Namespace}`,
      ),
      detailed(showWork(session), session.Reason),
      detailed(ownerOf(session), showRequest(session), !!Attached?.length && `Here: ${Attached.join(", ")}`),
      detailed(showTime(session.StartTime), duration(session)),
      detailed(
        showState(session),
        session.KillPending && "Kill pending",
        session.Cause,
        session.Caveat,
        RecordingError && `Recording failed: ${RecordingError}`,
      ),
      el("div", { class: "actions" }, ...this.actions(session)),
    ];
  }

  private actions(session: Session): Child[] {
    const action = rowButton.bind(null, session.ID);
    const live = session.State !== "ended" && session.State !== "lost";
    const { May } = session;
    const readable = session.Recorded && May.Read;
    const shared = live && session.Tty;
    // Callers without a token all count as the owner, but may want to watch without taking over.
    const guest = !May.Own || !session.AccessorID;
    return [
      shared && May.Own && action("Take back", () => this.onAttach(session, "own")),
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
