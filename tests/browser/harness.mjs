// Real agents and a real Chromium, for `node --test`. The agents come from tests/harness.
//
// To run one file, after `ninja -C build/test orch` (the page is in the binary):
//
//     [ORCH_DEPLOYMENT=nomad|etcd] node --test [--test-name-pattern=WORDS] tests/browser/site.test.mjs
//
// A file starts what its tests share before its first test, and all is stopped after its last:
//
//     const cluster = await startCluster({ acl: true });
//     const alloc = await cluster.runJob(await job({ name: "web" }));
//     test("...", async (t) => {
//       const page = await openPage(t, cluster.ui);
//     });
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createRequire } from "node:module";
import { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { BRIDGE, Python } from "./python.mjs";

/** Loads one of web/'s packages. */
export const requireFromWeb = createRequire(new URL("../../web/", import.meta.url));

/** Only a failing test waits this long. */
export const TIMEOUT_MS = 30_000;

/** The manual's host name, which is loopback to the browser. No other name resolves. */
export const SITE = "ops.example.com";

/** What startCluster() starts: one of deployments.py. */
export const DEPLOYMENT = process.env.ORCH_DEPLOYMENT || "single";
assert(["single", "nomad", "etcd"].includes(DEPLOYMENT), "ORCH_DEPLOYMENT must be single, nomad or etcd");

/** The options of a test that cannot hold everywhere: test("...", notIn({ nomad: "why" }), ...). */
export const notIn = (reasons) => ({ skip: reasons[DEPLOYMENT] ?? false });

/** The options of a test that exercises only the page's own code, which is the same everywhere. */
export const PAGE_ONLY = { skip: DEPLOYMENT !== "single" && "it tests only the page, so the first run covers it" };

const python = new Python();
let launchBrowser = launchChromium;
let browser;

after(async () => {
  try {
    await (await browser)?.close();
  } finally {
    await python.close();
  }
});

/** Calls `condition` until its result is true, and returns that. */
export async function until(condition, what = String(condition)) {
  const deadline = Date.now() + TIMEOUT_MS;
  for (;;) {
    const result = await condition();
    if (result) return result;
    assert(Date.now() < deadline, `waited ${TIMEOUT_MS} ms for ${what}`);
    await sleep(25);
  }
}

// As in tests/harness/jobs.py: await job({ name: "web", Namespace: "x" }, await task({ name: "a" }))
export const job = (fields, ...tasks) => python.call(BRIDGE, "harness.job", tasks, fields);
export const task = (fields) => python.call(BRIDGE, "harness.task", [], fields);

/** A port that stays reserved for a server of the test's own. */
export async function reservePort() {
  return python.call(await python.call(BRIDGE, "harness.Port"), "number");
}

class Cluster {
  #object;

  static async of(object) {
    const cluster = new Cluster();
    cluster.#object = object;
    cluster.port = await cluster.call("server.http.number");
    cluster.url = await cluster.call("api.url");
    cluster.ui = `${cluster.url}/ui/`;
    cluster.managementToken = await cluster.call("management_token");
    return cluster;
  }

  /** Anything of tests/harness/cluster.py: call("namespace"), call("server.stop"),
   * call("api.get", ["/v1/jobs"], { prefix: "a" }), call("stop_job", [job]). */
  call(name, args, keywords) {
    return python.call(this.#object, name, args, keywords);
  }

  /** Returns the job's one allocation, once it runs. */
  runJob(definition) {
    return this.call("run_job", [definition]);
  }

  /** The secret of a new token: token(["read-job", "alloc-exec"], { namespace, rules }). */
  token(capabilities, options) {
    return this.call("token", capabilities, options);
  }

  restartServer() {
    return this.call("server.restart");
  }

  /** A network before the server. cut() breaks its connections; down(action) also leaves new ones
   * unanswered while `action` runs, and oneWay(action) drops what the server sends. */
  async relay() {
    const relay = await python.enter("Relay", [this.port]);
    const url = `http://${await python.call(relay, "address")}`;
    const during = (name) => async (action) => {
      const state = await python.call(relay, name);
      await python.call(state, "__enter__");
      try {
        return await action();
      } finally {
        await python.call(state, "__exit__", [null, null, null]);
      }
    };
    const cut = () => python.call(relay, "cut");
    return { url, ui: `${url}/ui/`, cut, down: during("down"), oneWay: during("one_way") };
  }
}

/** A region of this DEPLOYMENT, whose `server` serves the page. Settings are HCL. `remotes` are
 * clusters of other regions, which this one reaches; each region judges tokens by itself.
 *
 * In front of Nomad, `serverSettings` are the gateway's, `nomadSettings` those of Nomad's server and
 * `nodeSettings` those of its clients. Tasks run in Docker there, unless `containers` is false. */
export async function startCluster(options = {}) {
  const { acl = false, region = "global", nodes = 1, remotes = [] } = options;
  const { serverSettings = "", nodeSettings = "", nomadSettings = "", containers = true } = options;
  const regions = await Promise.all(remotes.map((remote) => remote.call("as_remote_region")));
  const args = [nodes, [serverSettings, ...regions].join("\n"), nodeSettings];
  if (DEPLOYMENT === "nomad") args.push(nomadSettings, containers);
  return Cluster.of(await python.enter(`deployments.${DEPLOYMENT}`, args, { acl, region }));
}

/** "Provider" or "Signer" of tests/harness/oidc.py, as a function that calls its methods. */
export async function startIdentitySource(kind) {
  const source = await python.enter(kind);
  return (name, args, keywords) => python.call(source, name, args, keywords);
}

/** Real Nomad with ACLs, its one allocation, and orch before it. Without Nomad, or in another
 * deployment than "single", skips the test and returns nothing. addGateway(link) starts another,
 * with more text for its `remote_region`. */
export async function startNomadFront(t, version = null) {
  if (DEPLOYMENT !== "single") return t.skip("it starts its own Nomad, so the first run covers it");
  if (!(await python.call(BRIDGE, "harness.find_nomad", [version]))) {
    return t.skip("needs Nomad, on PATH or in NOMAD_BINARY");
  }
  const front = await python.enter("NomadFront", [version]);
  const cluster = async (name) => Cluster.of(await python.call(front, name));
  return {
    nomad: await cluster("nomad"),
    gateway: await cluster("gateway"),
    alloc: await python.call(front, "alloc"),
    async addGateway(link) {
      const gateway = await python.call(front, "new_front", [], { link });
      return Cluster.of(await python.call(BRIDGE, "enter", [gateway]));
    },
  };
}

function launchChromium() {
  const path = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" });
  const names = [`MAP ${SITE} 127.0.0.1`, "MAP * ~NOTFOUND", "EXCLUDE 127.0.0.1", "EXCLUDE localhost"];
  return requireFromWeb("playwright-core").chromium.launch({
    executablePath: path.trim(),
    args: [
      "--disable-background-networking",
      "--disable-component-update",
      "--disable-gpu",
      "--disable-quic",
      "--disable-sync",
      "--no-first-run",
      "--no-proxy-server",
      `--host-resolver-rules=${names.join(", ")}`,
    ],
  });
}

/** Has this file's pages open in the browser that `launch` returns, in place of Chromium. */
export function useBrowser(launch) {
  launchBrowser = launch;
}

/** A page at `url`, with a profile of its own; `options` are those of Playwright's newContext().
 * Test `t` fails if any page of that profile throws, or breaks its Content-Security-Policy, in
 * a way that does not match `expectedFaults`. */
export async function openPage(t, url, { expectedFaults, ...options } = {}) {
  browser ??= launchBrowser();
  const context = await (await browser).newContext(options);
  const faults = [];
  context.setDefaultTimeout(TIMEOUT_MS);
  const note = (fault) => expectedFaults?.test(fault) || faults.push(fault);
  context.on("weberror", (event) => note(event.error().stack || String(event.error())));
  await context.exposeFunction("reportViolation", note);
  await context.addInitScript(() => {
    addEventListener("securitypolicyviolation", (event) => {
      window.reportViolation(`${event.effectiveDirective} forbids ${event.blockedURI}`);
    });
  });
  closeAfter(t, context, faults);
  const page = await context.newPage();
  if (url) await page.goto(url);
  return page;
}

const profilesOfTests = new WeakMap();

// One hook for all of a test's profiles, because a hook that fails keeps later ones from running.
function closeAfter(t, context, faults) {
  if (!profilesOfTests.has(t)) {
    const profiles = [];
    profilesOfTests.set(t, profiles);
    t.after(async () => {
      await Promise.all(profiles.map((profile) => profile.context.close()));
      assert.deepEqual(profiles.flatMap((profile) => profile.faults), []);
    });
  }
  profilesOfTests.get(t).push({ context, faults });
}
