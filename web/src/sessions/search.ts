// The lines that a search finds, under their sessions.
import { type Api, type Query, explain } from "../api";
import { reveal } from "../command";
import { problem } from "../dialog";
import { type Child, button, el, fill, notice, shortId } from "../dom";
import { taskName } from "../task-name";
import { showOffset, showTime } from "../time";
import { type Owner, ownerOf } from "./session";
import type { Sight } from "./viewer";

const LINES_AT_ONCE = 100;
/** A page may be empty and not the last. After this many, the user decides whether to go on. */
const PAGES_AT_ONCE = 20;

interface Hit extends Owner {
  SessionID: string;
  Time: string;
  OffsetMs: number;
  Line: string;
  In: "command" | "output";
  Namespace: string;
  JobID: string;
  Task: string;
}

interface Page {
  Hits: Hit[];
  NextCursor: string;
  CutShort: string[];
  Unanswered: { Server: string; Cause: string }[];
  Unindexed: number;
}

const counted = (count: number, noun: string) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

function highlight(line: string, text: string): Child[] {
  const pattern = new RegExp(`(${text.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&")})`, "iu");
  return line.split(pattern).map((piece, index) => (index % 2 ? el("mark", {}, reveal(piece)) : reveal(piece)));
}

export class Search {
  private readonly status = el("p", { role: "status" });
  private readonly warnings = el("div", { class: "stack" });
  private readonly results = el("div", { class: "stack" });
  private readonly failure = el("div");
  private readonly more = button("Search further", () => void this.readOn());
  readonly element = el("div", { class: "stack hits" }, this.status, this.warnings, this.results, this.failure, this.more);
  private readonly unanswered = new Set<string>();
  private unindexed = 0;
  private lines = 0;
  private cursor = "";

  constructor(
    private readonly api: Api,
    private readonly query: Query,
    private readonly linkTo: (sight: Sight, ...content: Child[]) => HTMLElement,
    private readonly stop: AbortSignal,
  ) {
    void this.readOn();
  }

  private async readOn(): Promise<void> {
    const { results, more } = this;
    const wanted = this.lines + LINES_AT_ONCE;
    const firstNew = document.activeElement === more ? results.childElementCount : -1;
    more.hidden = true;
    fill(this.status, "Searching…");
    fill(this.failure);
    try {
      for (let pages = 0; pages < PAGES_AT_ONCE && this.lines < wanted; pages++) {
        this.take(await this.api.get<Page>("sessions/search", { ...this.query, cursor: this.cursor }, this.stop));
        if (!this.cursor) break;
      }
    } catch (error) {
      fill(this.failure, problem(`The search failed: ${explain(error)}`));
    }
    more.hidden = !this.cursor;
    this.summarize();
    if (firstNew >= 0) (results.children[firstNew]?.querySelector("a") ?? more).focus();
  }

  private summarize(): void {
    const found = `${counted(this.lines, "line")} in ${counted(this.results.childElementCount, "session")}`;
    fill(this.status, (this.lines > 0 || !!this.cursor) && (this.cursor ? `${found} so far` : found));
    if (this.lines || this.cursor || this.failure.hasChildNodes()) return;
    const advice = "The text is taken literally. You search your own sessions, and those that your token may read.";
    fill(this.results, notice("Nothing found", advice));
  }

  private take(page: Page): void {
    this.cursor = page.NextCursor;
    this.lines += page.Hits.length;
    this.unindexed += page.Unindexed;
    for (const { Server, Cause } of page.Unanswered) this.unanswered.add(`Server ${Server} did not answer in full: ${Cause}`);
    fill(
      this.warnings,
      ...[...this.unanswered].map(problem),
      this.unindexed > 0 && problem(`Not wholly in the index, so lines may be missing: ${counted(this.unindexed, "recording")}`),
    );
    for (const first of page.Hits.filter((hit, at) => hit.SessionID !== page.Hits[at - 1]?.SessionID)) {
      const hits = page.Hits.filter((hit) => hit.SessionID === first.SessionID);
      this.results.append(this.showSession(first, hits, page.CutShort.includes(first.SessionID)));
    }
  }

  private showSession(first: Hit, hits: Hit[], isCutShort: boolean): HTMLElement {
    const sight = { region: this.query.region ?? "", namespace: first.Namespace, id: first.SessionID };
    const showLine = ({ In, OffsetMs, Line }: Hit) =>
      this.linkTo(
        In === "command" ? sight : { ...sight, momentMs: OffsetMs },
        el("span", {}, In === "command" ? "command" : showOffset(OffsetMs)),
        el("code", { class: "command" }, ...highlight(Line, this.query.text ?? "")),
      );
    return el(
      "article",
      {},
      el(
        "div",
        {},
        el("h2", {}, taskName(first.JobID, first.Task)),
        el("bdi", {}, ownerOf(first)),
        el("span", {}, showTime(first.Time)),
        el("span", {}, first.Namespace),
        el("code", {}, shortId(first.SessionID)),
      ),
      el("ul", {}, ...hits.map((hit) => el("li", {}, showLine(hit)))),
      isCutShort && el("p", {}, "It has more such lines. ", this.linkTo({ ...sight, isText: true }, "Read its text")),
    );
  }
}
