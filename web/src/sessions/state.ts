// How a session is doing, or how it ended.
import { badge } from "../dom";
import { type Session, isLive } from "./session";

/** The badge's text and tone. Such a command's exit code only tells how it was hung up. */
const ENDINGS: Record<string, [string, string]> = {
  left: ["owner left", ""],
  task: ["task ended", "warn"],
  killed: ["killed", "warn"],
  revoked: ["access lost", "warn"],
  limit: ["timed out", ""],
  lost: ["lost", "danger"],
};
const PLAIN_LEAVING = "the owner left";

export function showState(session: Session): HTMLElement {
  const { State, ExitCode, Cause } = session;
  if (session.KillPending) return badge("kill pending", "warn");
  if (isLive(session)) return badge(State, State === "running" ? "ok" : "warn");
  const ending = ENDINGS[session.Ending];
  if (ending) return badge(...ending);
  return Cause || ExitCode === null ? badge(State, "") : badge(`exit ${ExitCode}`, ExitCode ? "danger" : "");
}

export function explainState({ Cause, KillPending, KillCause, Caveat, RecordingError }: Session): string[] {
  return [
    KillPending && `${KillCause}; its node has not been reached yet`,
    Cause !== PLAIN_LEAVING && Cause,
    RecordingError && `Recording failed: ${RecordingError}`,
    Caveat,
  ].filter((text): text is string => !!text);
}
