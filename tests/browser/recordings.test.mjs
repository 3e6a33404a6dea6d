// The search, the player and the text of a recording.
import assert from "node:assert/strict";
import { test } from "node:test";

import { job, startCluster, until } from "./harness.mjs";
import { PHONE, openOwner, played, press, signedIn } from "./session-pages.mjs";

const HOUR_S = 3600;
const cluster = await startCluster({ acl: true });
const alloc = await cluster.runJob(await job({ name: "web" }));

let recorded;
/** One session for all tests. Each line that is typed lets it go on. */
function record(t) {
  recorded ??= (async () => {
    const owner = await openOwner(t, cluster, alloc);
    const session = await owner.start("echo '<img src=x>' needle-$((6*7)); read a; echo later-$((6*7)); read a");
    await owner.shows("needle-42");
    await owner.attach(session.ID, "write");
    await owner.says("Joined");
    await owner.run("");
    await owner.shows("later-42");
    await owner.run("");
    await owner.ended(session);
    const query = { text: "later-42" };
    await until(async () => (await cluster.call("api.get", ["/v1/sessions/search"], query)).Hits.length);
    return session;
  })();
  return recorded;
}

/** Answers each page of a recording with what `pageAt(cursor)` gives. */
function serveCast(page, pageAt) {
  return page.route("**/v1/session/*/recording?*", async (route) => {
    const { events, NextCursor = "" } = await pageAt(new URL(route.request().url()).searchParams.get("cursor"));
    await route.fulfill({ json: { Cast: events.map((each) => `${JSON.stringify(each)}\n`).join(""), NextCursor } });
  });
}

const HEADER = { version: 2, width: 80, height: 24 };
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

test("on a phone a recording plays before all has come, fills the width, and skips and speeds up", async (t) => {
  const { ID } = await record(t);
  const page = await signedIn(t, cluster, "#/history", PHONE);
  let release;
  const released = new Promise((resolve) => (release = resolve));
  const rest = [[HOUR_S, "o", "second\r\n"], [2 * HOUR_S, "o", "\x1b[2147483647Sthird"], [2 * HOUR_S + 60, "o", " last"]];
  await serveCast(page, (cursor) =>
    cursor ? released.then(() => ({ events: rest })) : { events: [HEADER, [0, "o", "first\r\n"]], NextCursor: "rest" },
  );
  await press(page, "Play");
  await played(page, "first");
  release();
  const bar = page.getByRole("slider", { name: "Position" });
  await until(async () => (await page.locator(".player .xterm-screen").boundingBox()).width > 370);
  assert((await page.locator(".player .xterm-screen").boundingBox()).width <= 390);
  assert((await bar.boundingBox()).width > 340);

  await page.getByLabel("Skip idle time").check();
  await played(page, "second");
  await page.goto(`${cluster.ui}#/history?session=${ID}&at=${2 * HOUR_S}`);
  await played(page, "third");
  await page.getByLabel("Skip idle time").check();
  assert.equal(await page.getByRole("timer").textContent(), "2:00:00 / 2:01:00");
  await page.getByLabel("Skip idle time").uncheck();
  await bar.press("ArrowLeft");
  await until(async () => /^firstsecond\s*$/.test(await screenOf(page)));

  // At its own speed, the last word would take longer than a test waits.
  await bar.fill(String((2 * HOUR_S + 25) * 1000));
  await page.getByLabel("Speed").selectOption("16");
  await press(page.getByRole("dialog"), "Play");
  await played(page, "last");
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
