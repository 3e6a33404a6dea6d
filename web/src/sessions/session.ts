import { type Api, explain, hasStatus } from "../api";
import { showCommand } from "../command";
import { el, shortId } from "../dom";
import { copyOf, taskName } from "../task-name";

type Scope = { region: string; namespace: string };

export interface Owner {
  AccessorID: string;
  TokenName: string;
  PersonName: string;
}

export interface Session extends Owner {
  ID: string;
  State: string;
  Kind: string;
  Toolbox?: boolean;
  Command: string[] | null;
  Tty: boolean;
  Reason: string;
  AccessRequestID: string;
  Region: string;
  Namespace: string;
  JobID: string;
  AllocID: string;
  /** `job.group[index]`, or empty. */
  AllocName: string;
  Task: string;
  StartTime: string;
  EndTime: string | null;
  Attached: string[] | null;
  ExitCode: number | null;
  Cause: string;
  Ending: string;
  KillCause: string;
  KillPending: boolean;
  InNomad: boolean;
  Shim: boolean;
  Caveat: string;
  Recorded: boolean;
  RecordingError: string;
  May: Record<"Own" | "Watch" | "Join" | "Kill" | "Read", boolean>;
}

/** The page's own State, for a live session that it has lost sight of. It may still be live. */
export const UNKNOWN_STATE = "unknown";

export function isLive({ State }: Session): boolean {
  return State !== "ended" && State !== "lost";
}

export function labelOf(session: Session): string {
  return `${taskName(session.JobID, session.Task)} · ${copyOf(session)}`;
}

/** The command, or else the kind of session with its target. */
export function showWork({ Kind, Toolbox, Command }: Session): HTMLElement {
  if (Kind === "command" && !Toolbox) return showCommand(Command);
  return el("span", {}, el("b", {}, Toolbox ? "toolbox" : Kind), " ", !!Command?.length && showCommand(Command));
}

export function ownerOf(session: Owner): string {
  return session.PersonName || session.TokenName || shortId(session.AccessorID) || "anonymous";
}

export function locate(session: Session): Scope {
  return { region: session.Region, namespace: session.Namespace };
}

export function fetchSession(api: Api, { region, namespace }: Scope, id: string, signal: AbortSignal) {
  return api.get<Session>(`session/${encodeURIComponent(id)}`, { region, namespace }, signal);
}

export function explainRefusal(error: unknown, capability: string): string {
  if (!hasStatus(error, 403)) return explain(error);
  return `Your token may not do this to another's session. Ask for ${capability} in its namespace.`;
}
