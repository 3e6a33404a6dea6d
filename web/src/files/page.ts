// The file browser: the allocations, ended ones too, then a folder or a file of one.
import { type Api, explain, hasStatus } from "../api";
import { problem } from "../dialog";
import { type Child, button, el, fill, input, linkButton, notice, saveAs, shortId, showSize, table } from "../dom";
import type { Allocation } from "../picker/tasks";
import { type Route, filesLink, href } from "../route";
import { showTime } from "../time";
import { AllocFolder, type Entry, PAGE_SIZE, canOpen } from "./folder";

const SHOWN_ALLOCATIONS = 200;
const SHOWN_BYTES = 256 * 1024;
const MAX_DOWNLOAD_BYTES = 1024 ** 3;

/** The address of a path in the allocation that is shown, and of a page of that folder. */
type Locate = (path: string, after?: string) => string;

/** A task chooses its files' names, and must not disguise one with characters that do not show. */
function visible(name: string): string {
  return name.replace(/[\p{Cc}\p{Cf}]/gu, "\ufffd");
}

function failure(error: unknown, right: string): HTMLElement {
  const lacksRight = hasStatus(error, 403) && explain(error).includes("Permission denied");
  return problem(lacksRight ? `Your token needs ${right} for this.` : explain(error));
}

async function showFolder(
  folder: AllocFolder,
  path: string,
  after: string,
  locate: Locate,
): Promise<Child[]> {
  const entries = await folder.list(path, after);
  if (!entries.length) return [notice(after ? "No more files" : "This folder is empty", "")];
  const rows = entries.map((entry) => {
    const name = visible(entry.Name) + (entry.IsDir ? "/" : "");
    const to = locate(path === "/" ? entry.Name : `${path}/${entry.Name}`);
    const target = entry.LinkTarget && ` → ${visible(entry.LinkTarget)}`;
    return [
      el("span", {}, canOpen(entry) ? el("a", { href: to }, name) : name, target),
      entry.IsDir ? "" : showSize(entry.Size),
      showTime(entry.ModTime),
      el("code", {}, entry.FileMode),
    ];
  });
  const last = entries[PAGE_SIZE - 1];
  const more = last && linkButton("More", locate(path, last.Name));
  return [table(["Name", "Size", "Modified", "Mode"], rows), el("div", { class: "actions" }, more)];
}

async function showFile(folder: AllocFolder, path: string, entry: Entry): Promise<Child[]> {
  const { Size } = entry;
  const outcome = el("div");
  const content = el("div");
  const attempt = (work: () => Promise<void>) => {
    fill(outcome);
    return work().catch((error: unknown) => fill(outcome, failure(error, "read-fs")));
  };
  const show = async (offset: number) => {
    const text = await (await folder.read(path, offset, Math.min(Size, SHOWN_BYTES))).text();
    const part = `Showing the ${offset ? "last" : "first"} ${showSize(SHOWN_BYTES)}.`;
    if (text.includes("\0")) fill(content, notice("This is not text", "Download it instead."));
    else fill(content, Size > SHOWN_BYTES && el("p", {}, part), el("pre", { tabindex: "0" }, text));
  };
  const save = async () => {
    if (Size > MAX_DOWNLOAD_BYTES) throw new Error("This file is over 1 GiB. Use orch alloc fs.");
    download.disabled = true;
    try {
      saveAs(entry.Name, await folder.read(path, 0, Size));
    } finally {
      download.disabled = false;
    }
  };
  const download = button("Download", () => void attempt(save), "primary");
  const jump = (label: string, offset: number) =>
    Size > SHOWN_BYTES && button(label, () => void attempt(() => show(offset)));
  await show(0);
  const about = el("span", {}, `${showSize(Size)} · ${showTime(entry.ModTime)} · ${entry.FileMode}`);
  const actions = [about, jump("Start", 0), jump("End", Size - SHOWN_BYTES), download];
  return [el("div", { class: "actions" }, ...actions), outcome, content];
}

export class FilesPage {
  readonly element = el("section", { class: "page files", "aria-label": "Files" });

  constructor(private readonly api: Api) {}

  show({ region, params }: Route, stop: AbortSignal): void {
    const alloc = params.get("alloc") ?? "";
    const namespace = params.get("namespace") ?? "";
    const parts = (params.get("path") ?? "").split("/").filter(Boolean);
    const locate: Locate = (path, after = "") =>
      href("files", { region, namespace, alloc, path, after });
    const trail = parts.flatMap((name, i) => [
      " / ",
      el("a", { href: locate(parts.slice(0, i + 1).join("/")) }, visible(name)),
    ]);
    const lead = alloc
      ? el("nav", { "aria-label": "Path" }, el("a", { href: locate("") }, shortId(alloc)), ...trail)
      : el("p", {}, "An allocation's files stay after it has ended, until it is collected.");
    const content = el("div", {}, el("p", { class: "notice" }, "Loading…"));
    const heading = el("h1", { tabindex: "-1" }, "Files");
    const hadFocus = this.element.contains(document.activeElement);
    fill(this.element, el("header", {}, heading, lead), content);
    // The link that led here has gone.
    if (hadFocus) heading.focus();

    const load = async () => {
      if (!alloc) return this.showAllocations(region, stop);
      const folder = new AllocFolder(this.api, alloc, { region, namespace }, stop);
      const path = parts.join("/") || "/";
      const entry = await folder.stat(path);
      if (entry.IsDir) return showFolder(folder, path, params.get("after") ?? "", locate);
      return showFile(folder, path, entry);
    };
    load().then(
      (children) => fill(content, ...children),
      (error: unknown) => fill(content, failure(error, alloc ? "read-fs" : "read-job")),
    );
  }

  private async showAllocations(region: string, stop: AbortSignal): Promise<Child[]> {
    const query = { region, namespace: "*", task_states: "false" };
    type Listed = Allocation & { CreateIndex: number };
    const all = await this.api.get<Listed[]>("allocations", query, stop);
    all.sort((a, b) => b.CreateIndex - a.CreateIndex);
    const label = "Search allocations";
    const search = input({ class: "input", "aria-label": label, placeholder: label });
    const found = el("div");
    const draw = () => {
      const words = search.value.toLowerCase().split(/\s+/);
      const matches = all.filter(({ ID, Name, Namespace, NodeName, ClientStatus }) => {
        const text = [ID, Name, Namespace, NodeName, ClientStatus].join(" ").toLowerCase();
        return words.every((word) => text.includes(word));
      });
      const rows = matches.slice(0, SHOWN_ALLOCATIONS).map((alloc) => [
        el("a", { href: filesLink(region, alloc) }, alloc.Name),
        el("code", {}, shortId(alloc.ID)),
        `${alloc.Namespace} · ${alloc.NodeName}`,
        alloc.ClientStatus,
      ]);
      fill(
        found,
        rows.length
          ? table(["Allocation", "ID", "Where", "Status"], rows)
          : notice("No allocations", "You see the namespaces in which you have read-job."),
        rows.length < matches.length &&
          el("p", {}, `The newest ${rows.length} of ${matches.length.toLocaleString()}.`),
      );
    };
    search.addEventListener("input", draw);
    draw();
    return [search, found];
  }
}
