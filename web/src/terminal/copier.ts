// The bar that uploads files to a terminal's task, and downloads from it.
import { el, input, onSubmit, saveAs, showSize } from "../dom";
import { download, MAX_DOWNLOAD_GIB, type Observer, type Remote, upload } from "../protocol/copy";
import { barButton } from "./button";

const RELATIVE = "Relative to the task's directory.";

export class Copier {
  /** Unknown until the terminal has connected, and to those who only watch it. */
  remote?: Remote;
  private readonly chooser = el("input", { type: "file", multiple: true, hidden: true });
  private readonly folder = input({ value: "local", required: true });
  private readonly path = input({ placeholder: "local/report.txt", required: true });
  private readonly form = el("form");
  private readonly submit = el("button", { class: "term-button term-offer" });
  private readonly dismiss = barButton("Close", "Escape", this.onDismiss.bind(this));
  private readonly tally = el("span", { class: "term-tally" });
  private readonly progress = el("progress", { "aria-label": "Copied so far", hidden: true });
  private readonly outcome = el("div", { role: "status" });
  readonly element = el(
    "section",
    { class: "term-copier", "aria-label": "Copy files", hidden: true },
    this.chooser,
    this.form,
    this.progress,
    this.outcome,
  );
  readonly buttons = [
    barButton("Upload", "Or drop files on the terminal", () => this.chooser.click()),
    barButton("Download", "A file or a folder, by its path", this.askForPath.bind(this)),
  ];
  /** What is about to be uploaded. With none, the bar is for a download. */
  private files: File[] = [];
  private running?: AbortController;

  constructor(private readonly focusTerminal: () => void) {
    this.chooser.addEventListener("change", () => {
      this.askForFolder([...(this.chooser.files ?? [])]);
      this.chooser.value = "";
    });
    onSubmit(this.form, () => {
      if (this.remote && !this.running) void this.run(this.remote);
    });
    this.element.addEventListener("keydown", (event) => {
      if (event.key === "Escape" && !event.isComposing) this.onDismiss();
    });
  }

  get isBusy(): boolean {
    return this.running !== undefined;
  }

  takeDrops(area: HTMLElement): void {
    for (const type of ["dragover", "dragleave", "drop"] as const) {
      area.addEventListener(type, (event) => {
        if (!event.dataTransfer?.types.includes("Files")) return;
        event.preventDefault();
        area.classList.toggle("term-dropping", type === "dragover");
        if (type === "drop") this.onDrop(event.dataTransfer);
      });
    }
  }

  cancel(): void {
    this.running?.abort();
  }

  private onDrop({ items, files }: DataTransfer): void {
    if (!this.remote) this.refuse("Uploading takes a connected terminal that you can type in.");
    else if ([...items].some((item) => item.webkitGetAsEntry()?.isDirectory))
      this.refuse("Only files can be dropped here. For a folder, use orch alloc cp.");
    else this.askForFolder([...files]);
  }

  private onDismiss(): void {
    if (this.running) return this.cancel();
    this.element.hidden = true;
    this.focusTerminal();
  }

  private refuse(reason: string): void {
    if (!this.running) this.form.replaceChildren(this.dismiss);
    this.element.hidden = false;
    this.outcome.textContent = reason;
  }

  private askForFolder(files: File[]): void {
    if (!files[0]) return;
    const what = files.length > 1 ? `${files.length} files` : `“${files[0].name}”`;
    const hint = `${RELATIVE} A file of the same name is replaced.`;
    this.ask(files, `Upload ${what} to the folder`, this.folder, hint);
  }

  private askForPath(): void {
    const hint = `${RELATIVE} A folder is saved as a .tar. At most ${MAX_DOWNLOAD_GIB} GiB.`;
    this.ask([], "Path to download", this.path, hint);
  }

  private ask(files: File[], label: string, field: HTMLInputElement, hint: string): void {
    if (this.running) return this.refuse("One copy at a time: wait for this one, or cancel it.");
    this.files = files;
    this.submit.textContent = files.length ? "Start upload" : "Start download";
    this.form.replaceChildren(el("label", {}, label, field), this.submit, this.dismiss, this.tally);
    this.outcome.textContent = hint;
    this.element.hidden = false;
    field.focus();
    field.select();
  }

  private setRunning(running: AbortController | undefined): void {
    this.running = running;
    this.folder.readOnly = this.path.readOnly = this.submit.disabled = !!running;
    this.progress.hidden = !running;
    this.progress.removeAttribute("value");
    this.dismiss.textContent = running ? "Cancel" : "Close";
    this.tally.textContent = "";
  }

  private observer(signal: AbortSignal): Observer {
    return {
      signal,
      onProgress: (bytes, total) => {
        this.tally.textContent = showSize(bytes) + (total ? ` of ${showSize(total)}` : "");
        if (total) this.progress.value = bytes / total;
      },
      onReconnecting: () => (this.tally.textContent = "Reconnecting…"),
    };
  }

  private async run(remote: Remote): Promise<void> {
    const running = new AbortController();
    const observer = this.observer(running.signal);
    if (document.activeElement === this.submit) this.dismiss.focus();
    this.setRunning(running);
    this.outcome.textContent = await (this.files.length
      ? this.send(remote, this.folder.value, observer)
      : this.fetch(remote, this.path.value, observer));
    this.setRunning(undefined);
    // Unless the user has gone on to something else.
    const { activeElement, body } = document;
    if (activeElement === body || this.element.contains(activeElement)) this.focusTerminal();
  }

  /** Stops at the first failure, and tells what became of each file. */
  private async send(remote: Remote, folder: string, observer: Observer): Promise<string> {
    const lines = [];
    for (const file of this.files) {
      this.outcome.textContent = `Uploading “${file.name}”…`;
      try {
        await upload(remote, file, folder, observer);
        lines.push(`Uploaded “${file.name}” (${showSize(file.size)}) to ${folder}.`);
      } catch (error) {
        const left = this.files.length - lines.length - 1;
        if (left) lines.unshift(`${left} more of the files ${left > 1 ? "were" : "was"} not sent.`);
        lines.unshift(`The upload of “${file.name}” did not finish: ${(error as Error).message}`);
        break;
      }
    }
    return lines.join("\n");
  }

  private async fetch(remote: Remote, path: string, observer: Observer): Promise<string> {
    this.outcome.textContent = `Downloading “${path}”…`;
    try {
      const { file, leftOut } = await download(remote, path, observer);
      saveAs(file.name, file);
      const saved = `Downloaded “${file.name}” (${showSize(file.size)})`;
      return leftOut ? `${saved}, but not all of the folder:\n${leftOut}` : `${saved}.`;
    } catch (error) {
      return `Nothing was saved of “${path}”: ${(error as Error).message}`;
    }
  }
}
