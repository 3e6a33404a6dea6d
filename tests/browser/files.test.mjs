// The file browser.
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";

import { DEPLOYMENT, job, openPage, startCluster, task } from "./harness.mjs";

const NAME = "<img src=x onerror=alert(1)> #&%.html";
const HTML = "<script>document.title='ran'</script><b>bold</b>";
const SCRIPT = `cd local; printf %s "$2" > "$1"; seq 100000 > long; printf 'a\\0b' > core
  mkfifo pipe; mkdir many; cd many; seq 1001 2001 | xargs touch`;
const cluster = await startCluster({ acl: true });
const report = await job(
  { name: "report", Type: "batch" },
  await task({ command: ["sh", "-c", SCRIPT, "sh", NAME, HTML] }),
);
await cluster.call("submit", [report]);
const [ended] = await cluster.call("wait_for_allocs", [report], { status: "complete" });
await cluster.runJob(await job({ name: "web" }));

const link = (page, name) => page.getByRole("link", { name, exact: true });
const press = (page, name) => page.getByRole("button", { name, exact: true }).click();

async function enter(t, rights, fragment = "") {
  const page = await openPage(t, cluster.ui + fragment);
  await page.getByLabel("Token").fill(await cluster.token(rights));
  await press(page, "Sign in");
  return page;
}

test("an ended allocation's files are browsed and saved, and stay text", async (t) => {
  const page = await enter(t, ["read-job", "read-fs"]);
  await link(page, "Files").click();
  await page.getByLabel("Search allocations").fill("complete");
  assert.equal(await page.locator(".files tbody tr").count(), 1);
  for (const name of [ended.Name, "main/", "local/"]) await link(page, name).click();
  await page.getByRole("cell", { name: "pipe" }).waitFor();
  assert.equal(await page.locator("h1:focus").count(), 1);
  assert.equal(await link(page, "pipe").count(), 0);

  await link(page, NAME).click();
  assert.equal(await page.locator(".files pre").textContent(), HTML);
  assert.equal(await page.locator(".files :is(img, script, b)").count(), 0);
  await link(page, "local").click();
  await link(page, "long").click();
  await press(page, "End");
  await page.locator(".files pre", { hasText: "99999 100000" }).waitFor();
  await page.goBack();
  await link(page, "core").click();
  await page.getByText("This is not text").waitFor();
  const saving = page.waitForEvent("download");
  await press(page, "Download");
  assert.equal(await readFile(await (await saving).path(), "utf8"), "a\0b");

  await link(page, "local").click();
  await link(page, "many/").click();
  await page.locator(".files .actions a").click();
  await page.locator(".files td a", { hasText: "2001" }).waitFor();
  assert.equal(await page.locator(".files tbody tr").count(), 1);
  if (DEPLOYMENT === "nomad") return; // it lists secrets/, and refuses only to read what is in it
  await link(page, "main").click();
  await link(page, "secrets/").click();
  await page.getByRole("alert").getByText("secret file prohibited").waitFor();
});

test("the picker leads to a task's files, and a missing right is named", async (t) => {
  const page = await enter(t, ["read-job", "read-logs"]);
  await page.getByRole("listbox").getByRole("option").waitFor();
  await press(page, "Files");
  await page.getByText("Your token needs read-fs").waitFor();
  await link(page, "main").waitFor();
});
