import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { test } from "node:test";

import { PAGE_ONLY, job, startCluster, startNomadFront, until } from "./harness.mjs";
import { openTerminalPage } from "./terminal-page.mjs";

const SHELL = ["env", "PS1=ready> ", "LC_ALL=C.UTF-8", "HISTFILE=", "bash", "--norc"];
// Asks where the cursor is.
const QUERY = "printf '\\e[6n'; IFS= read -rsd R at; echo answered ${#at}.";

const cluster = await startCluster({ acl: true });
const alloc = await cluster.runJob(await job({ name: "web" }));
const token = await cluster.token(["read-job", "alloc-exec", "alloc-node-exec"]);

async function openShell(t, url = cluster.ui) {
  const terminal = await openTerminalPage(t, url, token);
  await terminal.open(alloc, SHELL);
  await terminal.shows("ready>");
  return terminal;
}

async function session(id) {
  return cluster.call("api.get", [`/v1/session/${id}`]);
}

/** Has the shell hash `text`, which the returned function waits for. */
async function expectInput(terminal, text) {
  const count = Buffer.byteLength(text);
  await terminal.run(`stty raw -echo; echo go$((1+1)); head -c ${count} | sha256sum; stty sane`);
  await terminal.shows("go2");
  return () => terminal.shows(createHash("sha256").update(text).digest("hex"));
}

test("a shell takes typing, follows the window, and ends with its code", async (t) => {
  const terminal = await openShell(t);
  const { page } = terminal;
  await terminal.says(/Live\d+ msRecorded/);
  await page.keyboard.type("echo $((6*7)) $TERM\n");
  await terminal.shows("42 xterm-256color");

  const sizes = [];
  for (const height of [700, 400]) {
    await page.setViewportSize({ width: height + 200, height });
    await until(async () => (await terminal.pane.locator(".xterm-screen").boundingBox()).width < height + 200);
    await terminal.run(`echo "at${height}=$(stty size)"`);
    const [rows, columns] = (await terminal.shows(RegExp(`at${height}=\\d`))).split("=")[1].split(" ");
    assert.equal(Number(rows), await terminal.rows.count());
    sizes.push(Number(columns));
  }
  assert(sizes[0] > sizes[1]);

  await terminal.run("exit 7");
  await terminal.says("Exited with code 7");
  await page.getByRole("button", { name: "Run again" }).click();
  await terminal.says("Live");
  await terminal.run("kill -9 $$");
  await terminal.says("Exited with code 137Killed by signal 9.");
});

test("a token without the right is refused in plain words", async (t) => {
  const terminal = await openTerminalPage(t, cluster.ui, await cluster.token(["read-job"]));
  await terminal.open(alloc, []);
  await terminal.says(/Not allowed.*Permission denied/);
});

test("split characters, colours, input methods, search and copying work", PAGE_ONLY, async (t) => {
  const terminal = await openShell(t);
  const { page } = terminal;
  await terminal.run(String.raw`clear; printf 'half:\xf0\x9f'; read -rs; printf '\x98\x80漢\n'`);
  await terminal.shows(/^half:\s*$/);
  await terminal.run("");
  await terminal.shows("half:😀漢");
  await terminal.run(String.raw`printf '😀漢\e[6n'; IFS=';' read -rsd R _ at; echo " column $at"`);
  await terminal.shows("column 5");

  await terminal.run(String.raw`printf '\e[38;2;12;110;99m%s\e[m\n' tinted$((1+1))`);
  const tinted = terminal.rows.getByText("tinted2");
  await until(() => tinted.evaluate((span) => getComputedStyle(span).color === "rgb(12, 110, 99)"));

  const devtools = await page.context().newCDPSession(page);
  await page.keyboard.type("printf '[%s]\\n' ");
  await devtools.send("Input.imeSetComposition", { text: "にほ", selectionStart: 2, selectionEnd: 2 });
  await devtools.send("Input.insertText", { text: "日本" });
  await terminal.shows("' 日本");
  await page.keyboard.press("Enter");
  await terminal.shows("[日本]");

  await page.keyboard.press("Control+Shift+F");
  await page.keyboard.type("tinted2");
  await page.getByText("1 of 1").waitFor();
  await page.keyboard.press("Escape");
  await page.keyboard.press("Control+Shift+C");
  assert.equal(await page.evaluate(() => navigator.clipboard.readText()), "tinted2");
});

test("output cannot write the clipboard, make markup or open a script", PAGE_ONLY, async (t) => {
  const terminal = await openShell(t);
  const { page } = terminal;
  await page.evaluate(() => {
    window.opened = [];
    window.open = (...args) => window.opened.push(args);
    return navigator.clipboard.writeText("mine");
  });
  const link = (address) => String.raw`\e]8;;${address}\ahere-is-a-link\e]8;;\a\n`;
  const links = link("javascript:void(0)") + link(cluster.ui);
  await terminal.run(String.raw`clear; printf '${links}\e]52;c;dGhlaXJz\a\e]0;<b>bold</b>\a'`);
  await terminal.says("<b>bold</b>");
  await terminal.shows(/^here-is-a-link/);
  assert.equal(await page.evaluate(() => navigator.clipboard.readText()), "mine");

  for (const row of [0, 1]) {
    const { x, y } = await terminal.rows.nth(row).boundingBox();
    await page.mouse.move(x + 20 + 30 * row, y + 8);
    if (row) await page.getByTitle(cluster.ui).waitFor();
    await page.keyboard.down("Control");
    await page.mouse.click(x + 20 + 30 * row, y + 8);
    await page.keyboard.up("Control");
  }
  const opened = await page.evaluate(() => window.opened);
  assert.deepEqual(opened, [[cluster.ui, "_blank", "noopener,noreferrer"]]);
});

test("a paste of 8 MB arrives whole, though the network drops", async (t) => {
  const relay = await cluster.relay();
  const terminal = await openShell(t, relay.ui);
  const text = randomBytes(4 << 20).toString("hex") + "é漢😀";
  const arrival = await expectInput(terminal, text);
  await terminal.paste(text);
  await relay.cut();
  await arrival();
});

test("Ctrl-C stops a flood", async (t) => {
  const terminal = await openShell(t);
  await terminal.run("seq 1000000000");
  await terminal.shows(/^\d{6}/);
  await terminal.page.keyboard.press("Control+C");
  await terminal.shows("ready>");
  await terminal.run("echo status $?");
  await terminal.shows("status 130");
});

test("Ctrl-C overtakes a paste that is not read, and discards it, also after a drop", async (t) => {
  const relay = await cluster.relay();
  const terminal = await openShell(t, relay.ui);
  const interrupt = () => terminal.page.keyboard.press("Control+C");
  const interruptOffline = () => relay.down(() => terminal.says("Reconnecting").then(interrupt));
  for (const [lines, press] of [[1000, interrupt], [150_000, interruptOffline]]) {
    await terminal.run(`sh -c 'echo busy$((${lines}+1)); exec sleep 600'`);
    await terminal.shows(`busy${lines + 1}`);
    await terminal.paste("pasted=it-ran\n".repeat(lines));
    await terminal.shows("pasted=it-ran");
    await press();
    await terminal.run(`echo "after${lines} $? [$pasted]"`);
    await terminal.shows(`after${lines} 130 []`);
  }
});

test("a shell has a UTF-8 locale, and after a drop gets its new size before its keys", async (t) => {
  const relay = await cluster.relay();
  const terminal = await openTerminalPage(t, relay.ui, token);
  const { page } = terminal;
  const sent = [];
  page.on("websocket", (socket) => socket.on("framesent", ({ payload }) => sent.push(payload[0])));
  await terminal.open(alloc, ["bash", "--norc"]);
  await terminal.run(String.raw`word=$'\xc3\xa9'; echo "letters=$` + `{#word}."`);
  await terminal.shows("letters=1.");

  const before = await terminal.rows.count();
  await relay.down(async () => {
    await terminal.says("Reconnecting");
    sent.length = 0;
    await terminal.run('echo "rows=$(stty size)"');
    await page.setViewportSize({ width: 700, height: 300 });
    await until(async () => (await terminal.rows.count()) < before);
  });
  const [rows] = (await terminal.shows(/rows=\d/)).split("=")[1].split(" ");
  assert(Number(rows) < before);
  const [DATA, RESIZE] = [3, 6];
  assert.equal(sent.find((type) => type === DATA || type === RESIZE), RESIZE);
});

test("the status bar keeps the focus when its buttons change", PAGE_ONLY, async (t) => {
  const relay = await cluster.relay();
  const terminal = await openShell(t, relay.ui);
  const { keyboard } = terminal.page;
  await terminal.page.getByRole("button", { name: "Find", exact: true }).focus();
  await relay.down(() => terminal.says("Reconnecting"));
  await terminal.says("Live");
  for (const key of ["Tab", "Enter"]) await keyboard.press(key);
  await terminal.says("Detached");
  for (const key of ["Tab", "Enter"]) await keyboard.press(key);
  await terminal.says("Live");
  await terminal.run("echo back$((1+1))");
  await terminal.shows("back2");
});

test("output flows in a page that is hidden and gets no timers", PAGE_ONLY, async (t) => {
  const terminal = await openShell(t);
  await terminal.page.evaluate(() => {
    Object.defineProperty(document, "hidden", { value: true });
    window.setTimeout = () => 0;
  });
  await terminal.run("seq 100000; exit 3");
  await terminal.says("Exited with code 3");
});

test("a reload returns to the same shell, and answers no old query", async (t) => {
  const terminal = await openShell(t);
  await terminal.run(`kept=yes; ${QUERY}; head -n 1 | od -An -c`);
  await terminal.shows(/answered \d/);
  await terminal.page.reload();
  await terminal.shows(/answered \d/);
  await terminal.run("x");
  await terminal.shows(/^\s+x\s+\\n\s*$/);
  await terminal.run(`clear; echo kept=$kept.; ${QUERY}`);
  await terminal.shows("kept=yes.");
  await terminal.shows("answered 5.");
});

test("a drop, a silent network and a server restart all return to the same shell", async (t) => {
  const relay = await cluster.relay();
  const terminal = await openTerminalPage(t, relay.ui, token);
  await terminal.page.clock.install();
  await terminal.open(alloc, SHELL);
  await terminal.shows("ready>");
  await terminal.run("n=1");
  await relay.down(async () => {
    await terminal.says("Reconnecting");
    await terminal.run("n=$((n+1)); echo n=$n.");
  });
  await terminal.shows("n=2.");
  await relay.oneWay(async () => {
    await terminal.run("n=$((n+1)); echo n=$n.");
    await until(async () => {
      await terminal.page.clock.runFor(1000);
      return (await terminal.pane.textContent()).includes("n=3.");
    });
  });
  await cluster.restartServer();
  await terminal.run("n=$((n+1)); echo n=$n.");
  await terminal.shows("n=4.");
  await terminal.says("Live");
});

test("guests see the shell at its owner's size, and only one who joins can type", async (t) => {
  const owner = await openShell(t);
  const viewport = { width: 700, height: 500 };
  const guest = await openTerminalPage(t, cluster.ui, cluster.managementToken, { viewport });
  await guest.attach(await owner.sessionId(), "watch");
  await guest.says("Watching");
  await owner.says(/2 attached.*watching/);
  await guest.run("exit 1");
  await owner.page.setViewportSize({ width: 600, height: 300 });
  await until(async () => (await owner.rows.count()) < 20);
  await until(async () => (await guest.rows.count()) === (await owner.rows.count()));

  await guest.attach(await owner.sessionId(), "write");
  await guest.says("Joined");
  await guest.run(QUERY);
  await guest.shows(/answered \d/);
  await guest.run("exit 4");
  await owner.says("Exited with code 4");
  await guest.says("Exited with code 4");
});

test("tabs work by keyboard; closing hangs up, and detaching does not", async (t) => {
  const terminal = await openShell(t);
  const { page } = terminal;
  const first = await terminal.sessionId();
  await terminal.open(alloc, SHELL, "<i>second</i>");
  await terminal.shows("ready>");
  await terminal.run("echo mark$((1+1))");
  await terminal.shows("mark2");
  await page.getByRole("button", { name: "Detach" }).click();
  await terminal.says("Detached");
  await page.getByRole("button", { name: "Attach again" }).click();
  await terminal.says("Live");
  await terminal.shows("mark2");

  for (const key of ["Control+Shift+ArrowUp", "ArrowLeft", "Delete"]) await page.keyboard.press(key);
  assert.deepEqual(await page.getByRole("tab").allTextContents(), ["<i>second</i>"]);
  await until(async () => (await session(first)).State === "ended");
});

test("a tab closed before its start is confirmed starts nothing, and hangs up what did", async (t) => {
  const relay = await cluster.relay();
  const terminal = await openTerminalPage(t, relay.ui, token);
  const { page } = terminal;
  // The start arrives, but the page hears nothing of it.
  await page.evaluate(() => {
    window.sockets = [];
    window.WebSocket = class extends WebSocket {
      constructor(...args) {
        super(...args);
        if (window.sockets.push(this) > 1) return;
        this.addEventListener("message", (event) => event.stopImmediatePropagation());
      }
    };
  });
  await terminal.open(alloc, SHELL);
  const id = await terminal.sessionId();
  await until(async () => (await session(id).catch(() => ({}))).State === "running");
  await page.getByRole("button", { name: "Close and hang up" }).click();
  await relay.cut();
  await until(async () => (await session(id)).State === "ended");
  const paths = await page.evaluate(() => window.sockets.map(({ url }) => new URL(url).pathname));
  assert.deepEqual([...new Set(paths.slice(1))], ["/v1/exec/attach"]);
});

test("Detach waits for a paste to arrive", async (t) => {
  const terminal = await openShell(t);
  const text = randomBytes(1 << 20).toString("hex");
  const arrival = await expectInput(terminal, text);
  await terminal.page.evaluate((text) => {
    const clipboardData = new DataTransfer();
    clipboardData.setData("text/plain", text);
    document.activeElement.dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
    document.querySelector('[title="Leave the command running"]').click();
  }, text);
  await terminal.page.getByRole("button", { name: "Attach again" }).click();
  await arrival();
});

test("a shell in front of Nomad outlives a reload", async (t) => {
  const front = await startNomadFront(t);
  if (!front) return;
  const terminal = await openTerminalPage(t, front.gateway.ui, front.nomad.managementToken);
  await terminal.open(front.alloc, []);
  await terminal.run("code=$((2+3)); echo code=$code");
  await terminal.shows("code=5");
  await terminal.page.reload();
  await terminal.shows("code=5");
  await terminal.run("exit $code");
  await terminal.says("Exited with code 5");
});
