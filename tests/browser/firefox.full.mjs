// The main path in Debian's Firefox, which is driven by WebDriver BiDi.
import "./loopback-only.mjs";

import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { readFile, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import path from "node:path";
import { test } from "node:test";

import { PAGE_ONLY, job, openPage, requireFromWeb, startCluster, until, useBrowser } from "./harness.mjs";
import { openTask, press, says, shows, visit } from "./team.mjs";

const home = mkdtempSync(path.join(tmpdir(), "orch-firefox-"));
const downloads = path.join(home, "Downloads");
mkdirSync(downloads);
process.on("exit", () => rmSync(home, { recursive: true }));

useBrowser(() =>
  requireFromWeb("playwright-core").firefox.launch({
    channel: "moz-firefox", // an unpatched one
    executablePath: "/usr/bin/firefox-esr",
    env: { PATH: process.env.PATH, HOME: home, LANG: "C.UTF-8" },
    firefoxUserPrefs: {
      // The system's resolver may be behind a Unix socket, which the namespace does not hide.
      "network.dns.disabled": true,
      "browser.download.folderList": 2, // the folder below
      "browser.download.dir": downloads,
      "browser.download.alwaysOpenPanel": false,
    },
  }),
);

const cluster = await startCluster({ acl: true });
const alloc = await cluster.runJob(await job({ name: "web" }));
const token = await cluster.token(["read-job", "alloc-exec", "alloc-node-exec"]);

test("the main path works in Firefox", PAGE_ONLY, async (t) => {
  const page = await openPage(t, cluster.ui);
  const rows = page.locator(".xterm-rows:visible > div");
  const run = async (line) => {
    await page.locator(".xterm-screen:visible").click();
    await page.keyboard.type(`${line}\n`);
  };
  assert.match(await page.evaluate(() => navigator.userAgent), /Firefox/);

  await t.test("sign in, pick a task and type", async () => {
    await page.getByLabel("Token").fill(token);
    await press(page, "Sign in");
    await openTask(page, "web");
    await says(page, "Live");
    await page.keyboard.type('cd "$NOMAD_TASK_DIR"; echo first-$((6*7)) $NOMAD_ALLOC_ID\n');
    await shows(page, `first-42 ${alloc.ID}`);
  });

  await t.test("resize", async () => {
    const before = await rows.count();
    await page.setViewportSize({ width: 1100, height: 500 });
    await until(async () => (await rows.count()) < before);
    await run("echo size=$(stty size)");
    await shows(page, `size=${await rows.count()} `);
  });

  await t.test("upload and download", async () => {
    const bytes = randomBytes(3_000_001);
    const file = path.join(home, "é.bin");
    await writeFile(file, bytes);
    const chooser = page.waitForEvent("filechooser");
    await press(page, "Upload");
    await (await chooser).setFiles(file);
    await page.getByLabel("to the folder").press("Enter");
    await page.getByText("Uploaded “é.bin”").waitFor();
    await run("sha256sum *.bin");
    await shows(page, createHash("sha256").update(bytes).digest("hex"));

    await press(page, "Download");
    await page.getByLabel("Path to download").fill("local/é.bin");
    await page.keyboard.press("Enter");
    // Playwright misses a blob's download in this Firefox, so look where a user would.
    const saved = () => readFile(path.join(downloads, "é.bin")).catch(() => Buffer.of());
    await until(async () => bytes.equals(await saved()), "the same bytes in Downloads");
  });

  await t.test("exit, then find and play the recording", async () => {
    await run("exit 3");
    await says(page, "Exited with code 3");
    await visit(page, "History");
    await press(page.getByRole("row", { name: "exit 3" }), "Play");
    await page.locator(".player", { hasText: "first-42" }).waitFor();
  });
});
