// What happens under an open shell: its token expires, its task stops, its servers restart.
import assert from "node:assert/strict";
import { test } from "node:test";

import { DEPLOYMENT, job, notIn, openPage, startCluster, until } from "./harness.mjs";
import { openTask, press, says, shows } from "./team.mjs";

const SECOND = 1e9;
const RULES = 'namespace "default" { capabilities = ["read-job", "alloc-exec", "alloc-node-exec"] }';
// Counts until it has read a line, which it then shows.
const COUNTER = `stty -echo; clear; (n=0; while printf %s, $((n+=1)); do sleep 0.02; done) &
  read -r line; kill $!; wait; echo "read=$line."; exec sh`.replace("\n", "");

const serverSettings = 'acl { token_min_expiration_ttl = "1s" }';
const cluster = await startCluster({ acl: true, serverSettings });
const policy = await cluster.call("policy", [RULES]);

/** A shell, or `command`, in a new job's task. `fields` are those of its token. */
async function openShell(t, { command = "", viewport, ...fields } = {}) {
  const definition = await job({});
  const alloc = await cluster.runJob(definition);
  const page = await openPage(t, cluster.ui, { viewport });
  await page.getByLabel("Token").waitFor();
  await page.getByLabel("Token").fill((await cluster.call("create_token", [policy], fields)).SecretID);
  await press(page, "Sign in");
  await page.getByLabel("Command").fill(command);
  await openTask(page, alloc.JobID);
  await says(page, "Live");
  const sessions = () => cluster.call("api.get", ["/v1/sessions"]);
  const { ID } = await until(async () => (await sessions()).find(({ AllocID }) => AllocID === alloc.ID));
  const session = () => cluster.call("api.get", [`/v1/session/${ID}`]);
  const ended = async (states = ["ended"]) => {
    await until(async () => states.includes((await session()).State));
    return session();
  };
  return { page, definition, alloc, ended };
}

test("a token that expires takes its shell with it, and the page asks for another", async (t) => {
  const { page, alloc, ended } = await openShell(t, { ExpirationTTL: 12 * SECOND });
  await page.keyboard.type("echo private-$((6*7)) pid=$$.\n");
  await shows(page, "private-42");
  const [, pid] = (await page.locator(".xterm-rows").textContent()).match(/pid=(\d+)\./);

  await page.getByText("expired or was deleted").waitFor();
  assert.doesNotMatch(await page.content(), /private-42/);
  assert.match((await ended()).Cause, /expired/);

  await page.getByLabel("Token").fill(cluster.managementToken);
  await press(page, "Sign in");
  await openTask(page, alloc.JobID);
  await says(page, "Live");
  await page.keyboard.type(`while kill -0 ${pid}; do sleep 0.1; done; echo gone-$((6*7))\n`);
  await shows(page, "gone-42");
});

test("a task that stops ends its shell, whose output stays", async (t) => {
  const { page, definition, ended } = await openShell(t);
  await page.keyboard.type("echo last-$((6*7))\n");
  await shows(page, "last-42");
  await cluster.call("stop_job", [definition]);
  await says(page, /Task ended.*the task was stopped\./i);
  // In Docker the shim goes with the task, mostly before it has reported an exit.
  const states = DEPLOYMENT === "nomad" ? ["ended", "lost"] : ["ended"];
  assert.match((await ended(states)).Cause, /the task was stopped/);
  await shows(page, "last-42");
  await page.getByRole("listbox").getByRole("option", { name: definition.ID }).waitFor({ state: "detached" });
});

/** Output flows and keys are typed before, during and after `outage`, which is given what to do
 * meanwhile. The screen must then hold each byte once. */
async function assertNothingLost(t, outage) {
  const viewport = { width: 2400, height: 1400 }; // room for over a minute of counting
  const { page, ended } = await openShell(t, { command: `sh -c '${COUNTER}'`, viewport });
  const screen = async () => (await page.locator(".xterm-rows").textContent()).replace(/\s/g, "");
  const countsOn = async () => {
    const { length } = await screen();
    await until(async () => (await screen()).length > length + 20, "more output");
  };
  await countsOn();
  await page.keyboard.type("before-");
  await outage(page, () => page.keyboard.type("during-"));
  await says(page, "Live");
  await countsOn();
  await page.keyboard.type("after\n");
  await until(async () => /read=.*\./.test(await screen()));

  const [counted, line] = (await screen()).split("read=");
  const numbers = counted.split(",").slice(0, -1).map(Number);
  assert.deepEqual(numbers, numbers.map((_, index) => index + 1));
  assert.match(line, /^before-during-after\./);
  await page.keyboard.type("exit 6\n");
  await says(page, "Exited with code 6");
  assert.equal((await ended()).ExitCode, 6);
}

for (const [how, method] of Object.entries({ restarted: "stop", killed: "kill" })) {
  test(`a shell loses no byte when the page's server is ${how}`, (t) =>
    assertNothingLost(t, async (page, type) => {
      await cluster.call(`server.${method}`);
      await says(page, "Reconnecting");
      await type();
      await cluster.call("server.start");
    }));
}

// Last, because the node may then be linked to the page's server.
const reason = "the page's server is the only one";
test("nor when the server with the node's link is killed", notIn({ single: reason, nomad: reason }), (t) =>
  assertNothingLost(t, async (page, type) => {
    await cluster.call("keeper.kill");
    await type();
    await cluster.call("keeper.start");
  }),
);
