// Recordings of 26 MB and of hours. Times are reported, and not judged.
import assert from "node:assert/strict";
import { test } from "node:test";

import { PAGE_ONLY, job, startCluster, until } from "./harness.mjs";
import { PHONE, openOwner, played, press, signedIn } from "./session-pages.mjs";

const HOUR_S = 3600;
const LINES = 325_000;
const cluster = await startCluster({ acl: true, serverSettings: "recording { pipes = true }" });
const alloc = await cluster.runJob(await job({ name: "web" }));

test("a long recording starts, seeks both ways, and is read in parts", PAGE_ONLY, async (t) => {
  const script = `seq -f 'line %06g ${"x".repeat(67)}' ${LINES}; echo the-end-$((6*7))`;
  await cluster.call("orch.run", ["alloc", "exec", alloc.ID, "sh", "-c", script]);
  const page = await signedIn(t, cluster, "#/history");
  const timed = async (what, action, shown) => {
    const start = performance.now();
    await action();
    await played(page, shown);
    t.diagnostic(`${what}: ${Math.round(performance.now() - start)} ms`);
  };
  await page.getByRole("row", { name: "exit 0" }).waitFor();
  await timed("start", () => press(page, "Play"), "line ");
  const bar = page.getByRole("slider", { name: "Position" });
  await timed("to the end, while it loads", () => bar.press("End"), "the-end-42");
  const shown = (await page.locator(".player .xterm-rows").textContent()).match(/(?<=line )\d+/g).map(Number);
  assert.deepEqual(shown, Array.from({ length: 18 }, (_, row) => LINES - 17 + row));
  const middle = String(Math.round(Number(await bar.getAttribute("max")) / 2));
  await timed("back to the start", () => bar.press("Home"), /^\s*$|line 00/);
  await timed("to the middle", () => bar.fill(middle).then(() => page.getByRole("timer").getByText("/").waitFor()), "");
  assert.doesNotMatch(await page.locator(".player .xterm-rows").textContent(), /the-end/);

  await press(page, "Show text");
  const text = page.getByRole("region", { name: "Transcript" });
  await text.getByText("line 000001").waitFor();
  await press(page, "Later");
  await page.getByText("Part 2", { exact: true }).waitFor();
  assert.doesNotMatch(await text.textContent(), /line 000001/);
  await press(page, "Earlier");
  await text.getByText("line 000001").waitFor();
});

/** Answers each page of a recording with what `pageAt(cursor)` gives. */
function serveCast(page, pageAt) {
  return page.route("**/v1/session/*/recording?*", async (route) => {
    const { events, NextCursor = "" } = await pageAt(new URL(route.request().url()).searchParams.get("cursor"));
    await route.fulfill({ json: { Cast: events.map((each) => `${JSON.stringify(each)}\n`).join(""), NextCursor } });
  });
}

const HEADER = { version: 2, width: 80, height: 24 };

test("on a phone a recording plays before all has come, fills the width, and skips and speeds up", PAGE_ONLY, async (t) => {
  const owner = await openOwner(t, cluster, alloc);
  const { ID } = await owner.ended(await owner.start("exit 7"));
  const page = await signedIn(t, cluster, "#/history", PHONE);
  let release;
  const released = new Promise((resolve) => (release = resolve));
  const rest = [[HOUR_S, "o", "second\r\n"], [2 * HOUR_S, "o", "\x1b[2147483647Sthird"], [2 * HOUR_S + 60, "o", " last"]];
  await serveCast(page, (cursor) =>
    cursor ? released.then(() => ({ events: rest })) : { events: [HEADER, [0, "o", "first\r\n"]], NextCursor: "rest" },
  );
  await press(page.getByRole("row", { name: "exit 7" }), "Play");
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
  await until(async () => /^firstsecond\s*$/.test(await page.locator(".player .xterm-rows").textContent()));

  // At its own speed, the last word would take longer than a test waits.
  await bar.fill(String((2 * HOUR_S + 25) * 1000));
  await page.getByLabel("Speed").selectOption("16");
  await press(page.getByRole("dialog"), "Play");
  await played(page, "last");
});
