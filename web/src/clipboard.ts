import { el, fill } from "./dom";

/** Tells in `report` how it went. Without TLS a page has no clipboard, so the text is then offered for
 * copying by hand. */
export async function copyText(text: string, what: string, report: HTMLElement): Promise<void> {
  try {
    await navigator.clipboard.writeText(text);
    fill(report, el("p", {}, `The ${what} is copied.`));
  } catch {
    const shown = el("code", { class: "command" }, text);
    fill(report, el("p", {}, `The browser does not let this page copy. The ${what} is selected for you: `, shown));
    getSelection()?.selectAllChildren(shown);
  }
}
