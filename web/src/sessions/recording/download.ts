import type { Api } from "../../api";
import { problem } from "../../dialog";
import { el, fill, saveAs } from "../../dom";
import { type Session, explainRefusal } from "../session";
import { readCast } from "./pages";

const MAX_MIB = 1024;

/** Saves the recording. `report` shows the progress, and is left empty unless something is wrong. */
export async function download(api: Api, session: Session, report: HTMLElement, signal: AbortSignal) {
  const progress = el("p", {}, "Loading the recording…");
  fill(report, progress);
  try {
    let cast = new Blob();
    for await (const page of readCast(api, session, MAX_MIB, signal)) {
      cast = new Blob([cast, page.Cast], { type: "application/x-asciicast" });
      fill(progress, `Loading the recording… ${(cast.size / 2 ** 20).toFixed(1)} MiB`);
      report.append(...(page.Missing ?? []).map((part) => problem(`Incomplete: ${part}`)));
    }
    progress.remove();
    saveAs(`${session.ID}.cast`, cast);
  } catch (error) {
    fill(report, problem(explainRefusal(error, "session-read")));
  }
}
