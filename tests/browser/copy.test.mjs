// Uploads to a terminal's task, and downloads from it.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createHash, randomBytes } from "node:crypto";
import { readFile } from "node:fs/promises";
import { test } from "node:test";

import { askFor, button, tells } from "./copier.mjs";
import { job, openPage, startCluster, startNomadFront } from "./harness.mjs";
import { openTerminalPage } from "./terminal-page.mjs";

const cluster = await startCluster();
const alloc = await cluster.runJob(await job({ name: "web" }));

const sha256 = (bytes) => createHash("sha256").update(bytes).digest("hex");

/** A shell in the task's local folder, which has run `setup`. */
async function openShell(t, setup = ":", url = cluster.ui) {
  const terminal = await openTerminalPage(t, url, "");
  await terminal.open(alloc, ["sh", "-c", `cd "$NOMAD_TASK_DIR"; ${setup}; echo ready; exec sh`]);
  await terminal.shows("ready");
  return terminal;
}

async function drop({ page, pane }, ...names) {
  const dataTransfer = await page.evaluateHandle((names) => {
    const transfer = new DataTransfer();
    for (const name of names) transfer.items.add(new File([name === "empty" ? "" : "dropped"], name));
    return transfer;
  }, names);
  await pane.locator(".xterm-screen").dispatchEvent("drop", { dataTransfer });
}

async function download(terminal, path) {
  const event = terminal.page.waitForEvent("download");
  await askFor(terminal, path);
  const saved = await event;
  return { name: saved.suggestedFilename(), bytes: await readFile(await saved.path()) };
}

test("dropped files land in local, their names stay text, and the history has the kind", async (t) => {
  const terminal = await openShell(t);
  const name = `<img> é ${"long".repeat(40)}.txt`;
  await drop(terminal, name, "empty");
  assert.equal(await terminal.page.getByLabel("to the folder").inputValue(), "local");
  await terminal.page.keyboard.press("Enter");
  await tells(terminal, `Uploaded “${name}” (7 bytes) to local. Uploaded “empty” (0 bytes)`);
  assert.equal(await terminal.page.locator("img").count(), 0);
  await terminal.run(`echo "=$(cat '${name}' empty)="`);
  await terminal.shows("=dropped=");
  assert.deepEqual(await download(terminal, "local/empty"), { name: "empty", bytes: Buffer.of() });

  const history = await openPage(t, `${cluster.ui}#/history`);
  await history.getByRole("cell", { name: /^download/ }).waitFor();
});

test("a file goes up by keyboard and comes back, over a network that drops", async (t) => {
  const relay = await cluster.relay();
  const terminal = await openShell(t, "mkdir in", relay.ui);
  const { page } = terminal;
  const buffer = randomBytes(12_000_001);
  const cut = async () => {
    await page.waitForFunction(() => document.querySelector("progress").value > 0);
    await relay.cut();
  };
  const chooser = page.waitForEvent("filechooser");
  await button(terminal, "Upload").press("Enter");
  await (await chooser).setFiles({ name: "big.bin", mimeType: "text/plain", buffer });
  await page.getByLabel("to the folder").fill("local/in");
  await Promise.all([cut(), page.keyboard.press("Enter")]);
  await tells(terminal, "Uploaded “big.bin” (11.4 MiB) to local/in.");
  page.on("websocket", (socket) => socket.url().endsWith("/exec") && socket.once("framereceived", relay.cut));
  const { name, bytes } = await download(terminal, "local/in/big.bin");
  assert.deepEqual([name, sha256(bytes)], ["big.bin", sha256(buffer)]);
});

test("a folder comes as a tar, also in a terminal that was taken back", async (t) => {
  const first = await openShell(t, "mkdir -p tree/sub; seq 50000 >tree/sub/a; ln -s sub tree/b");
  const terminal = await openTerminalPage(t, cluster.ui, "");
  await terminal.attach(await first.sessionId(), "own");
  const { name, bytes } = await download(terminal, "local/tree/");
  assert.equal(name, "tree.tar");
  const tar = (...args) => execFileSync("tar", args, { input: bytes, encoding: "utf8" });
  assert.deepEqual(tar("t").trim().split("\n").sort(), ["tree/", "tree/b", "tree/sub/", "tree/sub/a"]);
  assert.match(tar("xO", "tree/sub/a"), /^1\n[^]*\n50000\n$/);
});

test("an upload keeps the mode of what it replaces, and gives the focus back however it ends", async (t) => {
  const terminal = await openShell(t, "echo old >run.sh; chmod 750 run.sh");
  const { page } = terminal;
  await drop(terminal, "run.sh", "new.sh");
  await button(terminal, "Start upload").click();
  await tells(terminal, "Uploaded “new.sh”");
  await terminal.run("echo $(stat -c %a run.sh new.sh) $(cat run.sh)");
  await terminal.shows("750 644 dropped");

  await drop(terminal, "a");
  await page.getByLabel("to the folder").fill("local/missing");
  await page.keyboard.press("Enter");
  await tells(terminal, "did not finish");
  await terminal.run("echo failed$((1+1))");
  await terminal.shows("failed2");

  // This upload never gets under way.
  await page.evaluate(() => {
    window.WebSocket = class extends WebSocket {
      send() {}
    };
  });
  await drop(terminal, "a");
  await page.keyboard.press("Enter");
  await button(terminal, "Cancel").press("Enter");
  await tells(terminal, "cancelled");
  await terminal.run("echo cancelled$((1+1))");
  await terminal.shows("cancelled2");
});

test("a folder comes without its named pipe, which is named", async (t) => {
  const terminal = await openShell(t, "mkdir mixed; echo kept >mixed/a; mkfifo mixed/pipe");
  const { name, bytes } = await download(terminal, "local/mixed");
  assert.equal(name, "mixed.tar");
  assert.equal(execFileSync("tar", ["xO", "mixed/a"], { input: bytes, encoding: "utf8" }), "kept\n");
  await tells(terminal, /Downloaded “mixed.tar”.*not all of the folder:\s+mixed\/pipe: not a file/);
  await askFor(terminal, "local/mixed/pipe");
  await tells(terminal, /Nothing was saved.*not a file/);
});

test("a copy that fails, is too large or is cut says so, and saves nothing", async (t) => {
  const terminal = await openShell(t, "truncate -s 1025M huge; truncate -s 1000M slow");
  const saved = [];
  terminal.page.on("download", (each) => saved.push(each.suggestedFilename()));
  await drop(terminal, "a", "b");
  await terminal.page.getByLabel("to the folder").fill("local/missing");
  await terminal.page.keyboard.press("Enter");
  await tells(terminal, /“a” did not finish: [^]*1 more of the files was not sent/);
  await askFor(terminal, "local/missing");
  await tells(terminal, /Nothing was saved.*No such file/i);
  await askFor(terminal, "local/huge");
  await tells(terminal, /Nothing was saved.*over 1 GiB/);

  await askFor(terminal, "local/slow");
  await tells(terminal, "of 1000.0 MiB");
  const sessions = await cluster.call("api.get", ["/v1/sessions"], { state: "live" });
  const { ID } = sessions.sort((a, b) => Date.parse(a.StartTime) - Date.parse(b.StartTime)).at(-1);
  await cluster.call("api.request", ["DELETE", `/v1/session/${ID}`]);
  await tells(terminal, "Nothing was saved of “local/slow”");
  await askFor(terminal, "local/slow");
  await tells(terminal, "of 1000.0 MiB");
  await button(terminal, "Cancel").click();
  await tells(terminal, /Nothing was saved.*cancelled/);
  assert.deepEqual(saved, []);
});

test("a file goes up and comes back in front of Nomad", async (t) => {
  const front = await startNomadFront(t);
  if (!front) return;
  const wide = { viewport: { width: 2400, height: 500 } };
  const terminal = await openTerminalPage(t, front.gateway.ui, front.nomad.managementToken, wide);
  await terminal.open(front.alloc, ["sh", "-c", 'echo "at=$NOMAD_TASK_DIR="; cat']);
  // Nomad's raw_exec starts an exec at the host's root.
  const folder = (await terminal.shows(/at=.*=/)).split("=")[1];
  await drop(terminal, "é.txt");
  await terminal.page.getByLabel("to the folder").fill(folder);
  await terminal.page.keyboard.press("Enter");
  await tells(terminal, "Uploaded “é.txt”");
  const bytes = Buffer.from("dropped");
  assert.deepEqual(await download(terminal, `${folder}/é.txt`), { name: "é.txt", bytes });
});
