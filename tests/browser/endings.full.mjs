import assert from "node:assert/strict";
import { test } from "node:test";

import { job, startCluster, until } from "./harness.mjs";
import { openTerminalPage } from "./terminal-page.mjs";

const SHELL = ["env", "PS1=ready> ", "HISTFILE=", "bash", "--norc"];

const cluster = await startCluster({ acl: true });
const alloc = await cluster.runJob(await job({ name: "web" }));

const newToken = (Name) => cluster.call("create_token", [], { Type: "management", Name });
const session = (id) => cluster.call("api.get", [`/v1/session/${id}`]);

/** A shell of a new owner's, and somebody who watches it. */
async function openWatchedShell(t, target = alloc) {
  const token = await newToken("ada");
  const owner = await openTerminalPage(t, cluster.ui, token.SecretID);
  await owner.open(target, SHELL);
  await owner.shows("ready>");
  const id = await owner.sessionId();
  await until(async () => (await cluster.call("api.get", ["/v1/sessions"], { prefix: id })).length);
  const watcher = await openTerminalPage(t, cluster.ui, (await newToken("bob")).SecretID);
  await watcher.attach(id, "watch");
  await watcher.shows("ready>");
  return { token, id, owner, watcher };
}

test("the owner and a watcher are told that the task was stopped", async (t) => {
  const service = await job({ name: "doomed" });
  const { owner, watcher } = await openWatchedShell(t, await cluster.runJob(service));
  await cluster.call("stop_job", [service]);
  // In Docker the shim goes with the task, so the cause comes as the answer to a resume.
  for (const terminal of [owner, watcher]) await terminal.says(/Task ended.*the task was stopped\./i);
});

test("a watcher is told who killed the session", async (t) => {
  const { id, owner, watcher } = await openWatchedShell(t);
  await cluster.call("api.delete", [`/v1/session/${id}`]);
  for (const terminal of [owner, watcher]) await terminal.says(/Killed.*Killed by /);
});

test("a watcher is told that it is the owner who lost access", async (t) => {
  const { token, owner, watcher } = await openWatchedShell(t);
  await cluster.call("admin_api.delete", [`/v1/acl/token/${token.AccessorID}`]);
  await owner.says(/Access lost.*the token was deleted/);
  await watcher.says(/Ended.*The owner's access was lost: the token was deleted\./);
});

test("an owner who closes the tab has left", async (t) => {
  const { id, owner, watcher } = await openWatchedShell(t);
  await owner.page.getByRole("button", { name: /Close and hang up/ }).click();
  await watcher.says("Owner left");
  await until(async () => (await session(id)).State === "ended");
  const { Ending, Cause } = await session(id);
  assert.deepEqual({ Ending, Cause }, { Ending: "left", Cause: "the owner left" });
});
