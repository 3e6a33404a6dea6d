// What must not hang the page, get lost in it, or stay in its memory.
import { test } from "node:test";

import { PAGE_ONLY, job, startCluster, until } from "./harness.mjs";
import { openOwner, press, signedIn } from "./session-pages.mjs";
import { openTerminalPage } from "./terminal-page.mjs";

const cluster = await startCluster({ acl: true });
const alloc = await cluster.runJob(await job({ name: "web" }));

test("output that asks for endless repeats does not hang a terminal", PAGE_ONLY, async (t) => {
  const terminal = await openTerminalPage(t, cluster.ui, cluster.managementToken);
  await terminal.open(alloc, ["sh", "-c", "printf '\\033[2147483647%s' S T L M I Z; echo after-$((6*7))"]);
  await terminal.shows("after-42");
});

test("a recording of endless resizes leaves the page answering", PAGE_ONLY, async (t) => {
  const owner = await openOwner(t, cluster, alloc);
  const { ID } = await owner.ended(await owner.start("true"));
  const resizes = '[0, "r", "300x60"]\n[0, "r", "10x10"]\n'.repeat(100_000);
  const Cast = `{"version": 2, "width": 80, "height": 24}\n${resizes}[0, "o", "late"]\n`;
  const page = await signedIn(t, cluster, "#/history");
  await page.route("**/v1/session/*/recording?*", (route) => route.fulfill({ json: { Cast, NextCursor: "" } }));
  await page.goto(`${cluster.ui}#/history?session=${ID}`);
  await press(page, "Pause");
  await press(page, "Close");
  await page.getByRole("dialog").waitFor({ state: "detached" });
});

test("a paste of many short lines reaches a pipe whole", PAGE_ONLY, async (t) => {
  const rules = 'namespace "default" {\norch_capabilities = ["alloc-node-exec"]\nallow_exec = [["wc", "-l"]]\n}';
  const terminal = await openTerminalPage(t, cluster.ui, await cluster.token([], { rules }));
  await terminal.open(alloc, ["wc", "-l"]);
  await terminal.says("No terminal");
  await terminal.paste("a\n".repeat(70_000));
  await terminal.shows("a");
  await terminal.page.keyboard.press("Control+D");
  await terminal.shows("70000");
});

test("what a user saw can be freed once they have signed out", PAGE_ONLY, async (t) => {
  const page = await signedIn(t, cluster, "#/tasks");
  await page.getByText("1 task", { exact: true }).waitFor();
  await press(page, "Open");
  await page.locator(".term-status", { hasText: "Live" }).waitFor();
  await press(page, "Share");
  await page.evaluate(() => {
    window.seen = [".app", "dialog"].map((selector) => new WeakRef(document.querySelector(selector)));
  });
  await press(page, "Close");
  await press(page, "Sign out");
  // The browser itself remembers what was last pointed at and typed in.
  await page.getByLabel("Token").click();
  await page.keyboard.type("x");
  await until(async () => {
    await page.requestGC();
    return page.evaluate(() => window.seen.every((each) => !each.deref()));
  });
});
