// The whole page, in the places where it is deployed.
import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { pipeline } from "node:stream";
import { test } from "node:test";

import { DEPLOYMENT, SITE, job, openPage, startCluster, startNomadFront, until } from "./harness.mjs";
import { example, startNginx } from "./nginx.mjs";

const RIGHTS = ["read-job", "alloc-exec", "alloc-node-exec"];
const USER_ADDRESS = "127.0.0.2";

const cluster = await startCluster({ acl: true, serverSettings: example("hcl") });
await cluster.runJob(await job({ name: "web" }));

/** Opens `url` and signs in. `addresses` gathers all that the page asks for. */
async function visit(t, url, token) {
  const page = await openPage(t, undefined, { ignoreHTTPSErrors: true });
  const addresses = [];
  page.on("request", (request) => addresses.push(request.url()));
  page.on("websocket", (socket) => addresses.push(socket.url()));
  await page.goto(url);
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
  return { page, addresses };
}

const taskOf = (page, jobId) => page.getByRole("option", { name: `${jobId} / main` });
const status = (page, text) => page.locator(".term-status", { hasText: text }).waitFor();

async function run(page, line, output) {
  await status(page, "Live");
  await page.keyboard.type(`${line}\n`);
  if (output) await page.locator(".xterm-rows", { hasText: output }).waitFor();
}

async function reloadExitAndPlay(page) {
  await page.reload();
  await run(page, "echo still-$kept", "still-42");
  await run(page, "exit 3");
  await status(page, "Exited with code 3");
  await page.getByRole("link", { name: "History" }).click();
  await page.getByRole("row", { name: "exit 3" }).getByRole("button", { name: "Play" }).click();
  await page.locator(".player", { hasText: "first-42" }).waitFor();
}

function assertAllUnder(url, addresses, token) {
  const all = addresses.map((address) => address.replace(/^ws/, "http"));
  assert.deepEqual(all.filter((address) => !address.startsWith(url)), []);
  assert.deepEqual(all.filter((address) => address.includes(token)), []);
}

/** A port that leads to `port` from USER_ADDRESS, so that the user's address is not the proxy's. */
async function fromUserAddress(t, port) {
  const server = createServer((near) => {
    const far = connect({ host: "127.0.0.1", port, localAddress: USER_ADDRESS });
    pipeline(near, far, near, () => {});
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => void server.close());
  return server.address().port;
}

async function auditedSources() {
  const log = readFileSync(`${await cluster.call("keeper.data_dir.as_posix")}/audit.log`, "utf8");
  const events = log.trim().split("\n").map((line) => JSON.parse(line));
  return events.filter(({ Event }) => Event === "start").map(({ Source }) => Source);
}

test("it works behind the manual's nginx, past its idle timeout, and stays under the prefix", async (t) => {
  const port = await fromUserAddress(t, await startNginx(t, cluster, 3));
  const url = `https://${SITE}:${port}/orch`;
  const token = await cluster.token(RIGHTS);
  const { page, addresses } = await visit(t, url, token);
  assert(page.url().startsWith(`${url}/ui/`));
  await taskOf(page, "web").click();
  await run(page, "kept=$((6*7)); echo first-$kept", "first-42");
  assert.deepEqual(await auditedSources(), [USER_ADDRESS]);

  const get = (path) =>
    page.evaluate(
      async ([path, headers]) => {
        const response = await fetch(`../v1/${path}`, { headers });
        return { status: response.status, index: response.headers.get("X-Nomad-Index") };
      },
      [path, { "X-Nomad-Token": token }],
    );
  await until(async () => {
    const { index } = await get("allocations");
    return (await get(`allocations?index=${index}&wait=1m`)).status === 504;
  }, "nginx to cut a query, which shows that its idle timeout has passed");
  await run(page, "echo idle-$kept", "idle-42");
  assert.equal(addresses.filter((address) => address.startsWith("wss:")).length, 1);
  await cluster.runJob(await job({ name: "later" }));
  await taskOf(page, "later").waitFor();
  assert.equal((await get("job/web/allocations")).status, 200);
  // Nomad decodes a path before it routes it.
  if (DEPLOYMENT !== "nomad") assert.equal((await get("job/web%2Fallocations")).status, 404);

  await reloadExitAndPlay(page);
  assertAllUnder(url, addresses, token);
});

test("it works in front of Nomad, with Nomad's token, and loads nothing from elsewhere", async (t) => {
  const front = await startNomadFront(t);
  if (!front) return;
  const token = await front.nomad.token(RIGHTS);
  const { page, addresses } = await visit(t, front.gateway.url, token);
  await taskOf(page, front.alloc.JobID).click();
  await run(page, "kept=$((6*7)); echo first-$kept $NOMAD_ALLOC_ID", `first-42 ${front.alloc.ID}`);
  await reloadExitAndPlay(page);
  assertAllUnder(`${front.gateway.url}/`, addresses, token);
});
