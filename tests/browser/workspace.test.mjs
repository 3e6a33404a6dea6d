// What rows and tabs say, what a terminal keeps in sight, the keyboard, and a change of user.
import assert from "node:assert/strict";
import { test } from "node:test";

import { PAGE_ONLY, job, openPage, startCluster, task, until } from "./harness.mjs";
import { press, says, shows, visit } from "./team.mjs";

const cluster = await startCluster({ acl: true });
const app = await task({ name: "app" });
const TaskGroups = [
  { Name: "front", Count: 2, Tasks: [app] },
  { Name: "back", Count: 1, Tasks: [app] },
];
const web = await job({ name: "web", TaskGroups });
await cluster.call("submit", [web]);
const watcher = await cluster.token([], { rules: 'namespace "default" { orch_capabilities = ["session-watch"] }' });
const policy = await cluster.call("policy", ['namespace "default" { policy = "write"\n capabilities = ["alloc-node-exec"] }']);
const ada = await cluster.call("api.put", ["/v1/acl/token", { Name: "ada", Type: "client", Policies: [policy] }]);
await cluster.call("wait_for_allocs", [web, 3]);

const rows = (page) => page.getByRole("listbox").getByRole("option");
const focused = (page) => page.evaluate(() => document.activeElement.ariaLabel ?? document.activeElement.textContent);

async function signIn(page, token) {
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
  await page.getByRole("banner").waitFor();
  return page;
}

async function openShell(page, copy) {
  await rows(page).filter({ hasText: copy }).click();
  await says(page, "Live");
}

test("one owner's page", async (t) => {
  const page = await signIn(await openPage(t, cluster.ui, { viewport: { width: 1500, height: 1100 } }), ada.SecretID);

  await t.test("a row and a tab name their copy, which is found by what it shows", async () => {
    const counts = { "web/app": 3, "web/front": 2, "web / back": 1, "web / app front[1] · default": 1 };
    for (const [words, count] of Object.entries(counts)) {
      await page.getByLabel("Search tasks").fill(words);
      await until(async () => (await rows(page).count()) === count, words);
    }
    await openShell(page, "front[1]");
    await page.getByRole("tab", { name: /^web \/ app front\[1\]/ }).waitFor();
  });

  await t.test("Attach again keeps the output, and repeats none", async () => {
    // More than the session replays, in few lines.
    await page.keyboard.type("echo early-$((6*7)); head -c 70000 /dev/zero; echo late-$((6*7))\n");
    await shows(page, "late-42");
    await press(page, "Detach");
    await press(page, "Attach again");
    await says(page, "Live");
    await page.keyboard.type("echo again-$((6*7))\n");
    await shows(page, "again-42");
    const words = (await page.locator(".xterm-rows").textContent()).match(/(early|late|again)-42/g);
    assert.deepEqual(words, ["early-42", "late-42", "again-42"]);
  });

  await t.test("the keyboard leads out of a terminal, both ways", PAGE_ONLY, async () => {
    await page.getByText("leaves the terminal").waitFor();
    await page.keyboard.press("Control+Shift+ArrowDown");
    assert.equal(await focused(page), "Upload");
    await page.keyboard.press("Shift+Tab");
    assert.match(await focused(page), /^Terminal\. Ctrl/);
    await page.keyboard.press("Control+Shift+ArrowUp");
    assert.match(await focused(page), /^web \/ app/);
    await page.keyboard.press("Enter");
  });

  await t.test("a guest's tab names the owner, and a larger screen's cursor is in sight", async (t) => {
    const viewport = { width: 390, height: 500 };
    const guest = await signIn(await openPage(t, `${cluster.ui}#/sessions`, { viewport }), watcher);
    await page.keyboard.type("PS1='> '; seq 200; echo bottom-$((6*7))\n");
    await shows(page, "bottom-42");
    await press(guest, "Watch");
    await guest.getByRole("tab", { name: /^ada's web \/ app front\[1\]/ }).waitFor();
    const seesCursor = async (text) => {
      await shows(guest, text);
      await until(() =>
        guest.locator(".term-host").evaluate((host) => {
          const [cursor, box] = [host.querySelector(".xterm-cursor"), host].map((each) => each?.getBoundingClientRect());
          return cursor && document.elementFromPoint(cursor.x + 2, cursor.y + 2)?.closest(".xterm") && cursor.top >= box.top;
        }),
      );
    };
    await seesCursor("bottom-42");
    await page.keyboard.insertText(": start ");
    await seesCursor("> : start");
    await page.keyboard.insertText(`${"wide ".repeat(18)}end`);
    await seesCursor("wide end");
    await page.keyboard.type("\nprintf '\\033[H\\033[2J'; echo top-$((6*7))\n");
    await seesCursor("top-42");
    await guest.keyboard.press("Tab"); // A watcher's keys go nowhere, so this one is not captured.
    assert.equal(await focused(guest), "Find");
  });

  await t.test("the next user finds nothing of the last, not with Back either", PAGE_ONLY, async () => {
    await page.getByLabel("Command").fill("secret-command");
    await page.getByLabel("Search tasks").fill("secret-search");
    await page.evaluate(() => (location.hash = "#/access?id=5ec2e7"));
    await page.getByText("No such request").waitFor();
    await page.route("**/v1/regions*", () => {}); // It is never answered.
    const pending = page.waitForRequest("**/v1/regions*");
    await visit(page, "Files");
    const request = await pending;
    await press(page, "Sign out");
    await until(() => request.failure());
    await page.unrouteAll();

    await signIn(page, watcher);
    const values = await page.locator("input").evaluateAll((all) => all.map((each) => each.value).join(""));
    assert.equal(values, "");
    assert.doesNotMatch(await page.content(), /\bada\b|front\[|top-42/);
    await page.goBack();
    await until(() => page.url().endsWith("#/tasks"));
    const stored = await page.evaluate(() => {
      dispatchEvent(new Event("pagehide"));
      return JSON.stringify([sessionStorage, localStorage]);
    });
    assert(stored.includes(watcher));
    for (const trace of [ada.SecretID, ada.AccessorID, "front["]) assert(!stored.includes(trace), trace);
  });
});
