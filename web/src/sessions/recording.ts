// Plays and downloads recordings.
import { type Api, hasStatus, sleep } from "../api";
import { type Dialog, openDialog, problem } from "../dialog";
import { button, el, fill, saveAs, shortId } from "../dom";
import { clampCells } from "../protocol/frames";
import { adaptPipe } from "./pipe-cast";
import { type Session, explainRefusal, labelOf, locate } from "./session";

const MAX_PLAY_MIB = 64;
const MAX_DOWNLOAD_MIB = 1024;
const MAX_BUSY_TRIES = 20;
/** Output cannot match, as its quotes are escaped. */
const UNVERIFIED_MARKER = /, ?"m", ?"unverified: /;

interface Page {
  Cast: string;
  NextCursor: string;
  Missing: string[] | null;
}

async function readPage(api: Api, session: Session, cursor: string, signal: AbortSignal) {
  const query = { ...locate(session), cursor };
  for (let tries = 1; ; tries++) {
    try {
      return await api.get<Page>(`session/${session.ID}/recording`, query, signal);
    } catch (error) {
      if (!hasStatus(error, 429) || tries === MAX_BUSY_TRIES) throw error;
      await sleep(500);
    }
  }
}

/** Shows its progress in the dialog, and leaves there a warning for each missing part. */
async function read(api: Api, session: Session, dialog: Dialog, maxMib: number): Promise<Blob> {
  const progress = el("p", {}, "Loading the recording…");
  fill(dialog.body, progress);
  let cast = new Blob();
  let cursor = "";
  do {
    const page = await readPage(api, session, cursor, dialog.signal);
    cast = new Blob([cast, page.Cast], { type: "application/x-asciicast" });
    const mib = cast.size / 2 ** 20;
    if (mib > maxMib) {
      throw new Error(`It is over ${maxMib} MiB. Use: orch session export ${shortId(session.ID)}`);
    }
    fill(progress, `Loading the recording… ${mib.toFixed(1)} MiB`);
    dialog.body.append(...(page.Missing ?? []).map((part) => problem(`Incomplete: ${part}`)));
    cursor = page.NextCursor;
  } while (cursor);
  progress.remove();
  return cast;
}

/** Limits the terminal sizes in the header and in resize events. Output cannot match the pattern,
 * as its quotes are escaped. */
function clampSizes(cast: string): string {
  return cast.replace(/"(?:width|height)": ?\d+|, ?"r", ?"\d+x\d+"/g, (size) =>
    size.replace(/\d+/g, (count) => String(clampCells(Number(count)))),
  );
}

function save(session: Session, cast: Blob): void {
  saveAs(`${session.ID}.cast`, cast);
}

export async function download(api: Api, session: Session): Promise<void> {
  const dialog = openDialog(`Download ${labelOf(session)}`, "Close");
  try {
    save(session, await read(api, session, dialog, MAX_DOWNLOAD_MIB));
    if (!dialog.body.hasChildNodes()) dialog.close();
  } catch (error) {
    fill(dialog.body, problem(explainRefusal(error, "session-read")));
  }
}

export async function play(api: Api, session: Session): Promise<void> {
  const dialog = openDialog(`Recording of ${labelOf(session)}`, "Close", "wide");
  try {
    const [cast, { create }] = await Promise.all([
      read(api, session, dialog, MAX_PLAY_MIB),
      import("asciinema-player"),
    ]);
    const { playable, beside } = adaptPipe(await cast.text());
    const data = clampSizes(playable);
    dialog.signal.throwIfAborted();
    const screen = el("div", { class: "player" });
    // The player would keep this key from the dialog.
    screen.addEventListener("keydown", (event) => event.key === "Escape" && dialog.close(), true);
    if (UNVERIFIED_MARKER.test(data)) {
      const text = "Only the task's shim has reported some parts. Markers on the timeline show which.";
      dialog.body.append(el("p", { role: "note" }, text));
    }
    dialog.body.append(...beside, screen);
    const player = create({ data }, screen, {
      autoPlay: true,
      controls: true,
      fit: "both",
      terminalFontFamily: getComputedStyle(screen).getPropertyValue("--font-mono"),
    });
    dialog.signal.addEventListener("abort", () => player.dispose());
    dialog.actions.prepend(el("span", {}, "Space pauses, ← and → seek"));
    dialog.actions.append(button("Download", () => save(session, cast)));
    player.el.focus();
  } catch (error) {
    fill(dialog.body, problem(explainRefusal(error, "session-read")));
  }
}
