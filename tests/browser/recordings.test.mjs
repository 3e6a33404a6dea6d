// The search, the player and the text of a recording.
import assert from "node:assert/strict";
import { test } from "node:test";

import { job, startCluster, until } from "./harness.mjs";
import { openOwner, played, press, signedIn } from "./session-pages.mjs";

const cluster = await startCluster({ acl: true });
const alloc = await cluster.runJob(await job({ name: "web" }));

/** A session with a guest, once it is in the index. Each line that is typed lets it go on. */
async function record(t) {
  const owner = await openOwner(t, cluster, alloc);
  const session = await owner.start("echo '<img src=x>' needle-$((6*7)); read a; echo later-$((6*7)); read a");
  await owner.shows("needle-42");
  await owner.attach(session.ID, "write");
  await owner.says("Joined");
  await owner.run("");
  await owner.shows("later-42");
  await owner.run("");
  await owner.ended(session);
  await until(async () => (await cluster.call("api.get", ["/v1/sessions/search"], { text: "later-42" })).Hits.length);
  return session;
}

const screenOf = (page) => page.locator(".player .xterm-rows").textContent();

test("by keyboard, a search leads to the moment, the guest's marks, the text and the ID", async (t) => {
  const { ID } = await record(t);
  const page = await signedIn(t, cluster, "#/history", { permissions: ["clipboard-read", "clipboard-write"] });
  await page.getByRole("searchbox", { name: "Text" }).focus();
  await page.keyboard.type("NEEDLE-42");
  await page.keyboard.press("Tab");
  await page.keyboard.type("w*\n");
  const hit = page.getByRole("link", { name: "<img src=x> needle-42" });
  assert.equal(await hit.locator("mark").textContent(), "needle-42");
  assert.match(page.url(), /#\/history\?text=NEEDLE-42&job=w\*$/);
  await hit.press("Enter");
  await played(page, "needle-42");
  await page.keyboard.press("Escape");
  assert(await hit.evaluate((link) => link === document.activeElement));
  await page.goBack();
  await page.getByRole("timer").filter({ hasText: "/" }).waitFor();
  await played(page, "needle-42");
  assert.doesNotMatch(await screenOf(page), /later-42/);
  await page.getByRole("group", { name: "Markers" }).getByRole("button", { name: /joined: .*\(write\)/ }).waitFor();
  await page.keyboard.press("Space");
  await played(page, "later-42");

  await page.getByRole("button", { name: "Copy ID" }).press("Enter");
  await page.getByText("The ID is copied").waitFor();
  assert.equal(await page.evaluate(() => navigator.clipboard.readText()), ID);
  await page.getByRole("button", { name: "Show text" }).press("Enter");
  await page.getByRole("region", { name: "Transcript" }).locator("mark", { hasText: "| <img src=x> needle-42" }).waitFor();
  assert.equal(await page.locator("img").count(), 0);

  await page.keyboard.press("Escape");
  await page.getByRole("search").getByLabel("Who").fill("nobody");
  await page.keyboard.press("Enter");
  await page.getByText("Nothing found").waitFor();
  await page.goto(`${cluster.ui}#/history?until=2001-01-01T00:00:00Z`);
  await page.getByText("No sessions match").waitFor();

  const gaps = { Hits: [], CutShort: [], Unindexed: 0, Unanswered: [{ Server: "s9", Cause: "it is not running" }] };
  await page.route("**/v1/sessions/search?*", (route) => route.fulfill({ json: gaps }));
  await page.goto(`${cluster.ui}#/history?text=any`);
  await page.getByRole("alert").getByText("Server s9 did not answer in full: it is not running").waitFor();
});

test("an empty recording, and a link to no session, get a plain message", async (t) => {
  const owner = await openOwner(t, cluster, alloc);
  const { ID } = await owner.ended(await owner.start("true"));
  const page = await signedIn(t, cluster, `#/history?session=${ID}`);
  await page.getByText("This recording has no output").waitFor();
  await page.goto(`${cluster.ui}#/history?session=${crypto.randomUUID()}`);
  await page.getByText("No such session").waitFor();
  await press(page, "Close");
  await page.getByRole("row", { name: ID.slice(0, 8) }).waitFor();
});
