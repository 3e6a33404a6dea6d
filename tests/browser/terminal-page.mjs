// The terminals without the rest of the page: the server's own document, styles and policy, with a
// script that shows nothing but a Workspace.
import { fileURLToPath } from "node:url";

import { openPage, requireFromWeb } from "./harness.mjs";

const SCRIPT = `
import { Workspace } from "./src/terminal/workspace";
const base = new URL("..", location.href);
window.workspace = new Workspace({ base, token: () => window.token, onChange() {} });
workspace.element.style.cssText = "position: fixed; inset: 0";
document.body.replaceChildren(workspace.element);
workspace.restore();`;

const { outputFiles } = await requireFromWeb("esbuild").build({
  stdin: { contents: SCRIPT, resolveDir: fileURLToPath(new URL("../../web", import.meta.url)) },
  loader: { ".css": "empty" },
  bundle: true,
  write: false,
});

class TerminalPage {
  constructor(page) {
    this.page = page;
    this.pane = page.getByRole("tabpanel");
  }

  open(alloc, command, label = "main") {
    const target = { region: "", namespace: "default", allocId: alloc.ID, task: "main", label };
    return this.page.evaluate((args) => window.workspace.open(...args), [target, command]);
  }

  attach(sessionId, mode) {
    const args = ["", sessionId, mode, { label: "shared" }];
    return this.page.evaluate((args) => window.workspace.attach(...args), args);
  }

  sessionId() {
    return this.page.evaluate(() => window.workspace.selected.place.sessionId);
  }

  async run(line) {
    await this.page.keyboard.insertText(line);
    await this.page.keyboard.press("Enter");
  }

  async paste(text) {
    await this.page.evaluate((text) => navigator.clipboard.writeText(text), text);
    await this.page.keyboard.press("Control+Shift+V");
  }

  get rows() {
    return this.pane.locator(".xterm-rows > div");
  }

  /** Waits for a row with this text, and returns all of that row's. */
  async shows(text) {
    return (await this.rows.filter({ hasText: text }).first().textContent()).trim();
  }

  /** Waits for this text in the status bar. */
  says(text) {
    return this.pane.locator(".term-status").filter({ hasText: text }).waitFor();
  }
}

export async function openTerminalPage(t, url, token, options = {}) {
  const permissions = ["clipboard-read", "clipboard-write"];
  const page = await openPage(t, undefined, { permissions, ...options });
  await page.addInitScript((token) => (window.token = token), token);
  await page.route("**/main.js", (route) =>
    route.fulfill({ contentType: "text/javascript; charset=utf-8", body: outputFiles[0].text }),
  );
  await page.goto(url);
  return new TerminalPage(page);
}
