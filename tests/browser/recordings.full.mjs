// A recording of 26 MB. The times are reported, and not judged.
import assert from "node:assert/strict";
import { test } from "node:test";

import { job, notIn, startCluster } from "./harness.mjs";
import { played, press, signedIn } from "./session-pages.mjs";

const LINES = 325_000;
const ONCE = notIn({ nomad: "the page does the same there", etcd: "the page does the same there" });
const cluster = await startCluster({ acl: true, serverSettings: "recording { pipes = true }" });
const alloc = await cluster.runJob(await job({ name: "web" }));

test("a long recording starts, seeks both ways, and is read in parts", ONCE, async (t) => {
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
