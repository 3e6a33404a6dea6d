// The lists of sessions: their rows stay put, and say how a session ended.
import assert from "node:assert/strict";
import { test } from "node:test";

import { PAGE_ONLY, job, notIn, startCluster } from "./harness.mjs";
import { PHONE, openOwner, press, signedIn } from "./session-pages.mjs";

const cluster = await startCluster({ acl: true });
const alloc = await cluster.runJob(await job({ name: "web" }));

const row = (page, text) => page.getByRole("row").filter({ hasText: text });
const kill = ({ ID }) => cluster.call("api.delete", [`/v1/session/${ID}`]);

test("rows stay put while sessions start and end, and name the group and the ending", async (t) => {
  const owner = await openOwner(t, cluster, alloc, await cluster.token(["read-job", "alloc-exec", "alloc-node-exec"]));
  const first = await owner.start("echo first; cat");
  await owner.start("echo aimed-$((6*7)); cat");
  const third = await owner.start("echo third; cat");
  const live = await signedIn(t, cluster, "#/sessions");
  const history = await signedIn(t, cluster, "#/history", PHONE);
  const join = (page) => row(page, "aimed").getByRole("button", { name: "Join" });
  const places = () => Promise.all([live, history].map((page) => join(page).boundingBox()));
  await join(live).focus();
  const before = await places();
  await row(live, "aimed").getByText("group[0]").waitFor();

  await kill(first);
  await kill(third);
  await owner.start("echo fourth; cat");
  await row(live, "fourth").waitFor();
  await history.getByRole("button", { name: "Show 1 new" }).waitFor();
  for (const page of [live, history]) {
    for (const word of ["first", "third"]) await row(page, word).getByText(/^killed by/).waitFor();
  }
  assert.deepEqual(await places(), before);
  assert(await join(live).evaluate((button) => button === document.activeElement));

  await press(live, "Clear 2 ended");
  await row(live, "first").waitFor({ state: "detached" });
  await press(history, "Show 1 new");
  await owner.page.evaluate(() => window.workspace.closeAll());
  await row(history, "fourth").getByText("owner left", { exact: true }).waitFor();
  assert.doesNotMatch(await row(history, "fourth").textContent(), /exit \d/);
});

test("a kill shows as pending while the node is away", notIn({ nomad: "it stops a node of orch's own" }), async (t) => {
  const owner = await openOwner(t, cluster, alloc);
  await owner.start("echo stranded; cat");
  const page = await signedIn(t, cluster, "#/sessions");
  const stranded = row(page, "stranded");
  await stranded.waitFor();
  await cluster.call("node.kill");
  await press(stranded, "Kill");
  await press(page, "Kill session");
  await stranded.getByText("kill pending", { exact: true }).waitFor();
  assert.deepEqual(await stranded.getByRole("button").allTextContents(), ["Play"]);
  await cluster.call("node.start");
});

test("a row that leaves the list, and cannot be fetched, is not said to have ended", PAGE_ONLY, async (t) => {
  const page = await signedIn(t, cluster, "#/tasks");
  const common = { AllocID: alloc.ID, Command: ["cat"], May: {}, AccessorID: "", StartTime: new Date().toISOString() };
  const listOf = (ID, index) => ({
    json: [{ ...common, ID, JobID: ID, State: "running" }],
    headers: { "X-Nomad-Index": index },
  });
  let push;
  const pushed = new Promise((resolve) => (push = resolve));
  await page.route("**/v1/session/older?*", (route) => route.abort());
  await page.route("**/v1/sessions?*", async (route) => {
    const index = Number(new URL(route.request().url()).searchParams.get("index"));
    if (index < 7) await route.fulfill(listOf("older", "7"));
    if (index === 7) await pushed.then(() => route.fulfill(listOf("newer", "8")));
  });
  await page.goto(`${cluster.ui}#/sessions`);
  await row(page, "older").getByText("running").waitFor();
  push();
  await row(page, "older").getByText("unknown", { exact: true }).waitFor();
  await page.getByText("1 live session", { exact: true }).waitFor();
  assert.equal(await page.getByText(/\bended\b/).count(), 0);
  await press(page, "Refresh");
  await row(page, "older").waitFor({ state: "detached" });
});
