// Shared links, for those who are signed out or lack a right. The job's ID has a slash.
import assert from "node:assert/strict";
import { test } from "node:test";

import { PAGE_ONLY, job, openPage, startCluster } from "./harness.mjs";
import { Team, openTask, press, says, shows } from "./team.mjs";

const JOB = "batch/daily-1";
const cluster = await startCluster({ acl: true });
const team = await Team.start(cluster);
const alloc = await cluster.runJob(await job({ name: JOB, Namespace: "staging" }));
const fragment = `#/exec?${new URLSearchParams({ namespace: "staging", job: JOB, alloc: alloc.ID, task: "main" })}`;
const tokenWith = (rules) => cluster.token([], { rules: `namespace "staging" {\n${rules}\n}` });
const dialog = (page) => page.getByRole("dialog");

async function signIn(page, token) {
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
  return page;
}

const open = async (t, token, link = fragment) => signIn(await openPage(t, cluster.ui + link), token);

async function runsShell(page) {
  await dialog(page).getByText(JOB, { exact: true }).waitFor();
  await press(page, "Run");
  await says(page, "Live");
}

test("Share makes that link", PAGE_ONLY, async (t) => {
  const page = await open(t, cluster.managementToken, "");
  await page.getByLabel("Search tasks").fill(`${JOB}/main`);
  await page.getByText("1 of 2 tasks").waitFor();
  await press(page, "Share");
  assert.equal(await page.getByLabel("Link").inputValue(), cluster.ui + fragment);
  await press(page, "Close");
  await openTask(page, JOB);
  await says(page, "Live");
});

test("a link outlasts going on without a token, a reload, and then a sign-in with a provider", async (t) => {
  const page = await openPage(t, cluster.ui + fragment);
  await press(page, "Continue without a token");
  await dialog(page).getByText("Without a token you lack alloc-exec and read-job").waitFor();
  await page.reload();
  await dialog(page).getByRole("alert").waitFor();
  await press(page, "Cancel");
  await press(page, "Sign in");
  await press(page, "Sign in with sso");
  await team.answerAs(page, "bob");
  await runsShell(page);
});

test("the missing right is named, and the link waits for another token", async (t) => {
  const page = await open(t, await tokenWith('capabilities = ["read-job"]'));
  await dialog(page).getByText("Your token lacks alloc-exec here").waitFor();
  await press(page, "Sign out and switch");
  await signIn(page, cluster.managementToken);
  await runsShell(page);
});

test("who may not see an allocation learns nothing of whether it exists", async (t) => {
  const page = await open(t, await cluster.token(["read-job", "alloc-exec"]), "");
  await page.getByRole("banner").waitFor();
  for (const namespace of ["staging", "default"]) {
    const answers = [];
    for (const id of [alloc.ID, crypto.randomUUID()]) {
      await page.goto(cluster.ui + fragment.replace(alloc.ID, id).replace("staging", namespace));
      await dialog(page).getByText(namespace === "staging" ? "alloc-exec and read-job" : "not running").waitFor();
      answers.push((await dialog(page).textContent()).replace(id, ""));
      await press(page, "Cancel");
    }
    assert.equal(answers[0], answers[1]);
  }
});

test("with only allow_exec the listed commands are offered, and their blanks are filled in", async (t) => {
  const listed = 'allow_exec = [["env", "printf", "<%s>", "*", "**"]]';
  const page = await open(t, await tokenWith(`orch_capabilities = ["alloc-node-exec"]\n${listed}`));
  await page.getByLabel("Argument 3").fill("a b");
  await page.getByLabel("Further arguments").fill("c 'd e'");
  await page.keyboard.press("Enter");
  await shows(page, "<a b><c><d e>");
  await says(page, "Exited with code 0");
});

test("a page that Back revives has not the token of a user who has signed out since", PAGE_ONLY, async (t) => {
  const page = await open(t, cluster.managementToken, "");
  await page.getByRole("banner").waitFor();
  // Playwright turns the back/forward cache off. This is what the page would get from it.
  await page.evaluate(() => dispatchEvent(new PageTransitionEvent("pageshow", { persisted: true })));
  await page.getByLabel("Token").waitFor();
});

test("a sign-in at a provider that was given up cannot be finished by the next user", PAGE_ONLY, async (t) => {
  const page = await team.approach(t, fragment);
  await page.goto(cluster.ui);
  await signIn(page, cluster.managementToken);
  await page.getByRole("banner").waitFor();
  const stored = await page.evaluate(() => {
    dispatchEvent(new Event("pagehide"));
    return JSON.stringify(sessionStorage);
  });
  assert.doesNotMatch(stored, /nonce/);
});
