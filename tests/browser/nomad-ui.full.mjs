// Nomad's own web UI, through a gateway.
import assert from "node:assert/strict";
import { test } from "node:test";

import { job, openPage, startNomadFront, task, until } from "./harness.mjs";

test("Nomad's UI shows a job and its log, and its Exec opens a recorded session", async (t) => {
  const front = await startNomadFront(t);
  if (!front) return;
  const { nomad, gateway } = front;
  const talker = await task({ command: ["sh", "-c", "echo from-$((6*7)); exec sleep 3600"] });
  const alloc = await nomad.runJob(await job({}, talker));

  // As `nomad ui -authenticate` does it.
  const { OneTimeToken } = await gateway.call("api.put", ["/v1/acl/token/onetime"]);
  const page = await openPage(t, `${gateway.ui}?ott=${OneTimeToken.OneTimeSecretID}`, {
    expectedFaults: /connect-src forbids https?:\/\/v1\//, // it first asks the node's blank address
  });
  await page.getByRole("link", { name: alloc.JobID }).click();
  const [popup] = await Promise.all([
    page.context().waitForEvent("page"),
    page.getByRole("button", { name: "Exec" }).click(),
  ]);
  await popup.getByRole("button", { name: "group" }).click();
  await popup.getByRole("link", { name: "main" }).click();
  await popup.locator(".xterm-helper-textarea").focus();
  const sessions = () => gateway.call("api.get", ["/v1/sessions"]);
  const [session] = await until(async () => {
    await popup.keyboard.press("Enter");
    const found = await sessions();
    return found.length && found;
  });
  assert.equal(session.AllocID, alloc.ID);
  await popup.keyboard.type("echo typed-$((6*7))\n");
  await until(async () =>
    (await gateway.call("orch.output", ["session", "export", session.ID])).includes("typed-42"),
  );

  await page.goto(`${gateway.ui}allocations/${alloc.ID}/main/logs`);
  await page.getByText("from-42").waitFor();
});
