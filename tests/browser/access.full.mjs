// Tokens that expire under a terminal, denied requests, and all of it in front of Nomad.
import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";
import { test } from "node:test";

import { openPage, startCluster, startNomadFront } from "./harness.mjs";
import { Team, openTask, press, visit } from "./team.mjs";

test("standalone", async (t) => {
  const serverSettings = 'acl { token_min_expiration_ttl = "1s" }';
  const team = await Team.start(await startCluster({ acl: true, serverSettings }));

  await t.test("a terminal waits for its person's next token, and is not shown to another", async (t) => {
    const page = await team.outliveToken(t, await team.takeTerminalBack(t));
    await page.context().clearCookies();
    await press(page, "Sign in with sso");
    await team.answerAs(page, "alice");
    assert.equal(await page.getByRole("tab").count(), 0);
  });

  await t.test("a request is withdrawn, waited for again, and denied", async (t) => {
    const alice = await team.signIn(t, "alice");
    const ask = async (reason) => {
      await alice.getByLabel("Reason").fill(reason);
      await press(alice, "Send request");
      await alice.getByText("Waiting for an answer").waitFor();
    };
    await openTask(alice, team.web.JobID);
    await ask("first");
    await press(alice, "Withdraw");
    await press(alice, "Request access");
    await ask("second");
    await alice.keyboard.press("Escape");
    await press(alice, "Request access");
    await alice.getByRole("dialog").getByText("second").waitFor();

    const carol = await team.signIn(t, "carol", "#/access");
    await press(carol, "Deny");
    await carol.getByRole("dialog").getByText(/^sso:/).waitFor();
    await carol.getByLabel("Comment").fill("<b>not today</b>");
    await carol.keyboard.press("Enter");
    await alice.getByRole("alert").getByText("carol@example.com denied").waitFor();
    await alice.getByText("<b>not today</b>").waitFor();
  });
});

test("in front of Nomad", async (t) => {
  const front = await startNomadFront(t, "1.11.3");
  if (!front) return;
  const { nomad } = front;
  const tokenFile = `${await nomad.call("directory.as_posix")}/gateway.token`;
  await writeFile(tokenFile, nomad.managementToken, { mode: 0o600 });
  const gateway = await front.addGateway(`token_file = "${tokenFile}"\nperson_methods = ["sso"]`);
  const team = await Team.start(nomad, gateway, { TokenNameFormat: "${value.email}" });

  await t.test("a link leads through signing in and a request to a shell", async (t) => {
    const alice = await team.askForShell(t);
    await visit(alice, "Access");
    await press(alice, "Sign out");
    await alice.getByText("Your token could not be deleted").waitFor();
  });

  await t.test("a terminal waits for its person's next token", (t) => team.takeTerminalBack(t));

  await t.test("a faulty policy is shown", async (t) => {
    const rules = 'namespace "default" {\n capabilities = ["read-job"]\n orch_job = ["web"]\n}';
    const page = await openPage(t, gateway.ui);
    await page.getByLabel("Token").fill(await nomad.token([], { rules }));
    await page.keyboard.press("Enter");
    await page.getByRole("alert").getByText("orch_job").waitFor();
  });
});
