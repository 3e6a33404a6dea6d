// How an attachment ended, in plain words.
import type { Ending } from "../protocol/caller";
import { Status } from "../protocol/status";

export interface Verdict {
  state: "ended" | "failed" | "detached";
  headline: string;
  detail: string;
  /** Whether the session may still be there to attach to. */
  mayLive: boolean;
  /** Whether it was refused only because Nomad would restart the task. */
  wouldRestart?: boolean;
}

const SIGNALS: Record<number, string> = {
  1: "Hung up",
  2: "Interrupted",
  6: "Aborted",
  9: "Killed",
  11: "Crashed",
  15: "Terminated",
};

/** By the session's `Ending`. */
const HEADLINES = new Map([
  ["left", "Owner left"],
  ["task", "Task ended"],
  ["limit", "Timed out"],
  ["killed", "Killed"],
  ["lost", "Lost"],
]);

function sentence(text: string): string {
  return text.charAt(0).toUpperCase() + text.slice(1).replace(/\.?$/, ".");
}

function explainFailure({ status, cause, wasStarted, reason }: Ending & { kind: "failed" }): Verdict {
  const failure = { state: "failed", detail: sentence(cause), mayLive: false } as const;
  if (status === Status.denied) return { ...failure, headline: wasStarted ? "Access lost" : "Not allowed" };
  // A conflict has several causes, which only its text tells apart.
  if (status === Status.conflict && cause.includes("-allow-restart"))
    return { ...failure, headline: "Nomad would restart the task", wouldRestart: true };
  if (status === Status.conflict && cause.includes("waits for its owner"))
    return { ...failure, state: "detached", headline: "Waiting for the owner", mayLive: true };
  if (status === Status.conflict && wasStarted)
    return { ...failure, state: "detached", headline: "Continued elsewhere", mayLive: true };
  if (status >= Status.protocol)
    return { ...failure, headline: wasStarted ? "Disconnected" : "Cannot connect", mayLive: true };
  const hasEnded = wasStarted || status === Status.gone;
  return { ...failure, headline: HEADLINES.get(reason?.Ending ?? "") ?? (hasEnded ? "Ended" : "Cannot open") };
}

export function explain(ending: Ending): Verdict {
  if (ending.kind === "failed") return explainFailure(ending);
  if (ending.kind === "detached") {
    const detail = "The command runs on for a while. It is listed under Sessions.";
    return { state: "detached", headline: "Detached", detail, mayLive: true };
  }
  const { code, signal, reason } = ending;
  const headline = HEADLINES.get(reason?.Ending ?? "");
  // The code then tells only how the command took its hang-up.
  if (headline && typeof reason?.Cause === "string") {
    const hasLeft = reason.Ending === "left";
    return { state: hasLeft ? "ended" : "failed", headline, detail: hasLeft ? "" : sentence(reason.Cause), mayLive: false };
  }
  return {
    state: code ? "failed" : "ended",
    headline: `Exited with code ${String(code)}`,
    detail: signal ? `${SIGNALS[signal] ?? "Ended"} by signal ${String(signal)}.` : "",
    mayLive: false,
  };
}
