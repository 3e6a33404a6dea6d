// Signing in, the picker, links and the sessions page.
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";

import { PAGE_ONLY, job, openPage, startCluster, startNomadFront, until } from "./harness.mjs";

const HTML = "<img><script>alert(1)";
const EXEC = ["read-job", "alloc-exec", "alloc-node-exec"];
const west = await startCluster({ region: "west" });
const cluster = await startCluster({ acl: true, remotes: [west] });
const api = await cluster.runJob(await job({ name: "api" }));
const web = await cluster.runJob(await job({ name: "web" }));
await cluster.runJob(await job({ name: HTML }));
await west.runJob(await job({ name: "far" }));

const press = (within, name) => within.getByRole("button", { name, exact: true }).click();
const visit = (page, name) => page.getByRole("link", { name, exact: true }).click();
const rows = (page) => page.getByRole("listbox").getByRole("option");
const shows = (page, text) => page.locator(".xterm-rows:visible", { hasText: text }).waitFor();

async function signIn(page, token) {
  await page.getByLabel("Token").fill(token);
  await press(page, "Sign in");
  return page;
}

async function enter(t, token, fragment = "") {
  return signIn(await openPage(t, cluster.ui + fragment), token);
}

/** Runs a command that stays, and whose output differs from its text. */
async function run(page, name, word) {
  await page.getByLabel("Command").fill(`sh -c 'echo ${word}-$((6*7)); cat'`);
  await rows(page).filter({ hasText: name }).click();
  await shows(page, `${word}-42`);
}

test("a token is checked, kept for the tab only, and asked for again once lost", async (t) => {
  const token = await cluster.token(EXEC);
  const page = await enter(t, "wrong");
  page.on("request", (request) => assert(!request.url().includes(token)));
  await page.getByText("not accepted").waitFor();
  await signIn(page, ` ${token} `);
  await rows(page).first().waitFor();
  await page.reload();
  await rows(page).first().waitFor();
  const other = await page.context().newPage();
  await other.goto(cluster.ui);
  await other.getByLabel("Token").waitFor();
  await other.close();
  await run(page, "web", "private");

  const headers = { "X-Nomad-Token": token };
  const self = await (await fetch(`${cluster.url}/v1/acl/token/self`, { headers })).json();
  await cluster.call("api.request", ["DELETE", `/v1/acl/token/${self.AccessorID}`]);
  await page.getByText("expired or was deleted").waitFor();
  assert.equal(await page.locator(".term-pane").count(), 0);
  await signIn(page, cluster.managementToken);
  await rows(page).first().waitFor();
});

test("a copy of the tab gets neither the token nor the shells", PAGE_ONLY, async (t) => {
  const page = await enter(t, cluster.managementToken);
  await run(page, "web", "mine");
  await page.reload();
  await shows(page, "mine-42");
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);
  // Like "Duplicate tab", this copies sessionStorage.
  const opened = page.waitForEvent("popup");
  await page.evaluate(() => void window.open(location.href));
  await (await opened).getByLabel("Token").waitFor();
});

test("a redraw between press and release does not swallow the click", PAGE_ONLY, async (t) => {
  const page = await enter(t, cluster.managementToken);
  await rows(page).filter({ hasText: "web" }).hover();
  await page.mouse.down();
  await page.getByRole("listbox").dispatchEvent("scroll");
  await page.mouse.up();
  await page.getByRole("tabpanel").waitFor();
});

test("without ACLs there is no sign-in, and the list is live", async (t) => {
  const page = await openPage(t, west.ui);
  await rows(page).first().waitFor();
  await west.runJob(await job({ name: "late" }));
  await rows(page).filter({ hasText: "late" }).waitFor();
});

test("the keyboard alone opens a shell", PAGE_ONLY, async (t) => {
  const page = await enter(t, cluster.managementToken);
  await rows(page).nth(2).waitFor();
  await page.keyboard.type("main");
  for (const key of ["PageDown", "ArrowUp", "Enter"]) await page.keyboard.press(key);
  await page.locator('[data-state="live"]').first().waitFor();
  await page.keyboard.type("echo in-$NOMAD_ALLOC_ID\n");
  await shows(page, `in-${api.ID}`);
});

test("10,000 allocations take a screenful of elements", PAGE_ONLY, async (t) => {
  const page = await openPage(t);
  const json = Array.from({ length: 10_000 }, (_, n) => {
    return { ...web, ID: crypto.randomUUID(), JobID: `job${n % 500}`, Name: `copy[${n}]` };
  });
  const headers = { "X-Nomad-Index": "1" };
  await page.route("**/v1/allocations?*", (route) => route.fulfill({ json, headers }));
  await page.goto(west.ui);
  await page.getByText("10,000 tasks").waitFor();
  assert((await rows(page).count()) < 30);
  await page.getByRole("listbox").evaluate((list) => (list.scrollTop = list.scrollHeight));
  await rows(page).filter({ hasText: json.at(-1).ID.slice(0, 8) }).waitFor();
  await page.keyboard.type("job499");
  await page.getByText("20 of 10,000 tasks").waitFor();
});

test("a link shows its command, and runs it only on a click", PAGE_ONLY, async (t) => {
  const sender = await enter(t, cluster.managementToken);
  await sender.getByLabel("Search tasks").fill("web");
  await rows(sender).first().waitFor();
  await sender.getByLabel("Command").fill("printf %s-%s 'by link' \u202e");
  await press(sender, "Share");
  const page = await openPage(t, await sender.getByLabel("Link").inputValue());
  let sockets = 0;
  page.on("websocket", () => sockets++);
  const link = page.url();
  await signIn(page, cluster.managementToken);
  await page.getByText("printf %s-%s 'by link' '⟨U+202E⟩'").waitFor();
  await page.getByText(web.ID).waitFor();
  await page.keyboard.press("Enter");
  await page.getByRole("dialog").waitFor({ state: "detached" });
  await page.goto(link);
  await page.getByText(web.ID).waitFor();
  assert.equal(sockets, 0);
  await press(page, "Run");
  await shows(page, "by link-");
});

test("another region's tasks open", async (t) => {
  const page = await enter(t, cluster.managementToken);
  await page.getByLabel("Region").selectOption("west");
  await run(page, "far", "west");
});

test("a session of a job named in HTML is watched, killed, played and downloaded", async (t) => {
  const owner = await enter(t, await cluster.token(EXEC));
  await run(owner, HTML, "kept");
  const rules = 'namespace "default" { orch_capabilities = ["session-watch"] }';
  const guest = await enter(t, await cluster.token([], { rules }), "#/sessions");
  const row = (page) => page.getByRole("row").filter({ hasText: HTML });
  await row(guest).getByRole("button", { name: "Watch" }).waitFor();
  assert.deepEqual(await row(guest).getByRole("button").allTextContents(), ["Watch"]);
  await press(row(guest), "Watch");
  await shows(guest, "kept-42");

  await visit(owner, "Sessions");
  await press(row(owner), "Kill");
  await press(owner, "Kill session");
  await owner.getByText("No live sessions").waitFor();
  await visit(owner, "History");
  const saved = owner.waitForEvent("download");
  await press(row(owner), "Download");
  const cast = await readFile(await (await saved).path(), "utf8");
  assert.equal(JSON.parse(cast.split("\n")[0]).version, 2);
  assert.match(cast, /kept-42/);
  await press(row(owner), "Play");
  const screen = () => owner.locator(".player").textContent();
  await until(async () => (await screen()).includes("kept-42"));
  assert.equal(await owner.locator("img").count(), 0);
  await owner.keyboard.press("Escape");
  await owner.getByRole("dialog").waitFor({ state: "detached" });
});

test("the history reads on past a page that the server ended early", PAGE_ONLY, async (t) => {
  const page = await enter(t, cluster.managementToken);
  const session = { ID: "late", JobID: "on-page-two", AllocID: web.ID, Command: ["true"], May: {} };
  const listed = { ...session, AccessorID: "", State: "ended", StartTime: new Date().toISOString() };
  await page.route("**/v1/sessions?*", (route) =>
    route.request().url().includes("next_token=two")
      ? route.fulfill({ json: [listed] })
      : route.fulfill({ json: [], headers: { "X-Nomad-NextToken": "two" } }),
  );
  await visit(page, "History");
  await page.getByText("on-page-two").waitFor();
});

test("it is the same in front of Nomad", async (t) => {
  const front = await startNomadFront(t);
  if (!front) return;
  const page = await signIn(await openPage(t, front.gateway.ui), "wrong");
  await page.getByText("not accepted").waitFor();
  await signIn(page, front.nomad.managementToken);
  await run(page, front.alloc.JobID, "nomad");
  await visit(page, "Sessions");
  await press(page, "Take back");
  await shows(page, "nomad-42");
});
