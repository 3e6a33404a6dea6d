import { explain, hasStatus } from "../api";
import { showCommand } from "../command";
import { el, shortId } from "../dom";

export interface Session {
  ID: string;
  State: string;
  Kind: string;
  Command: string[] | null;
  Tty: boolean;
  Reason: string;
  AccessorID: string;
  TokenName: string;
  PersonName: string;
  AccessRequestID: string;
  Region: string;
  Namespace: string;
  JobID: string;
  AllocID: string;
  Task: string;
  StartTime: string;
  EndTime: string | null;
  Attached: string[] | null;
  ExitCode: number | null;
  Cause: string;
  KillPending: boolean;
  InNomad: boolean;
  Shim: boolean;
  Caveat: string;
  Recorded: boolean;
  RecordingError: string;
  May: Record<"Own" | "Watch" | "Join" | "Kill" | "Read", boolean>;
}

export function labelOf(session: Session): string {
  return `${session.JobID} / ${session.Task} · ${shortId(session.AllocID)}`;
}

/** The command, or else the kind of session with its target. */
export function showWork({ Kind, Command }: Session): HTMLElement {
  if (Kind === "command") return showCommand(Command);
  return el("span", {}, el("b", {}, Kind), " ", !!Command?.length && showCommand(Command));
}

export function ownerOf(session: Session): string {
  return session.PersonName || session.TokenName || shortId(session.AccessorID) || "anonymous";
}

export function locate(session: Session): Record<string, string> {
  return { region: session.Region, namespace: session.Namespace };
}

export function explainRefusal(error: unknown, capability: string): string {
  if (!hasStatus(error, 403)) return explain(error);
  return `Your token may not do this to another's session. Ask for ${capability} in its namespace.`;
}
