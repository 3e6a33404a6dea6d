// The dialog of one session: what it was, and its recording in the player or as text.
import { type Api, explain, hasStatus } from "../api";
import { copyText } from "../clipboard";
import { type Dialog, openDialog, problem } from "../dialog";
import { type Child, button, el, fill, notice, shortId } from "../dom";
import { href } from "../route";
import { showDuration, showTime } from "../time";
import { download } from "./recording/download";
import { Player } from "./recording/player";
import { Transcript } from "./recording/transcript";
import { type Session, fetchSession, labelOf, ownerOf, showWork } from "./session";
import { explainState, showState } from "./state";

/** What a link to a session holds. */
export interface Sight {
  region: string;
  namespace: string;
  id: string;
  momentMs?: number;
  isText?: boolean;
}

export function sightParams({ region, namespace, id, momentMs, isText }: Sight): Record<string, string> {
  const at = momentMs === undefined ? "" : String(momentMs / 1000);
  return { region, namespace, session: id, at, view: isText ? "text" : "" };
}

export function readSight(params: URLSearchParams): Sight | undefined {
  const get = (name: string) => params.get(name) ?? "";
  if (!get("session")) return undefined;
  const momentMs = /^\d{1,9}(\.\d+)?$/.test(get("at")) ? Math.round(Number(get("at")) * 1000) : undefined;
  const isText = get("view") === "text";
  return { region: get("region"), namespace: get("namespace"), id: get("session"), momentMs, isText };
}

function describe(session: Session, report: HTMLElement): HTMLElement {
  const { StartTime, EndTime, Reason, Attached } = session;
  const lasted = EndTime ? `, for ${showDuration(Date.parse(EndTime) - Date.parse(StartTime))}` : "";
  const copyId = button("Copy ID", () => void copyText(session.ID, "ID", report));
  const fact = (name: string, ...is: Child[]) => el("div", {}, el("dt", {}, name), el("dd", {}, ...is));
  return el(
    "dl",
    { class: "session-facts" },
    fact("ID", el("code", {}, session.ID), " ", copyId),
    fact("Who", el("bdi", {}, ownerOf(session))),
    fact("Started", showTime(StartTime), lasted),
    fact("Task", labelOf(session), ` · ${session.Namespace}`),
    fact("Command", showWork(session)),
    !!Reason && fact("Reason", el("span", { class: "prose" }, Reason)),
    !!Attached?.length && fact("Here", el("bdi", {}, Attached.join(", "))),
    fact("State", showState(session), ...explainState(session).map((text) => el("bdi", {}, ` · ${text}`))),
  );
}

function showRecording(api: Api, session: Session, sight: Sight, dialog: Dialog, report: HTMLElement): void {
  const stage = el("div");
  let player: Player | undefined;
  let transcript: Transcript | undefined;
  let isText = !!sight.isText;
  const show = () => {
    fill(swap, isText ? "Show player" : "Show text");
    if (isText && !transcript) {
      transcript = new Transcript(api, session, dialog.signal);
      stage.append(transcript.element);
      void transcript.show(0, sight.momentMs);
    } else if (!isText && !player) {
      player = new Player(session, sight.momentMs, dialog.signal);
      stage.append(player.element);
      void player.load(api);
    }
    if (transcript) transcript.element.hidden = !isText;
    if (player) player.element.hidden = isText;
    if (isText) player?.pause();
  };
  const swap = button("", () => {
    isText = !isText;
    show();
  });
  const copyLink = () => {
    const momentMs = isText ? sight.momentMs : player?.positionMs;
    const link = href("history", sightParams({ ...sight, id: session.ID, momentMs, isText }));
    void copyText(new URL(link, location.href).href, "link", report);
  };
  dialog.body.append(stage);
  dialog.actions.prepend(
    swap,
    button("Copy link", copyLink),
    button("Download", () => void download(api, session, report, dialog.signal), "apart"),
  );
  show();
}

async function load(api: Api, sight: Sight, dialog: Dialog): Promise<void> {
  fill(dialog.body, el("p", { class: "notice" }, "Loading the session…"));
  let session: Session;
  try {
    session = await fetchSession(api, sight, sight.id, dialog.signal);
  } catch (error) {
    const gone = notice("No such session", "It is no longer kept, or your token may not see it.");
    return fill(dialog.body, hasStatus(error, 403, 404) ? gone : problem(explain(error)));
  }
  const report = el("div", { class: "stack", role: "status" });
  fill(dialog.body, describe(session, report));
  if (!session.Recorded) {
    dialog.body.append(notice("Not recorded", "The server's settings did not ask for a recording of it."));
  } else if (!session.May.Read) {
    dialog.body.append(notice("You may not read its recording", "Ask for session-read in its namespace."));
  } else {
    showRecording(api, session, sight, dialog, report);
  }
  dialog.body.append(report);
}

export function openViewer(api: Api, sight: Sight): Dialog {
  const dialog = openDialog(`Session ${shortId(sight.id)}`, "Close", "wide viewer");
  void load(api, sight, dialog);
  return dialog;
}
