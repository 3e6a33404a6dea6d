// The page in front of Nomad: a gateway that dies, an unverified recording, and a task with no shim.
import assert from "node:assert/strict";
import { test } from "node:test";

import { job, openPage, startNomadFront, until } from "./harness.mjs";
import { openTerminalPage } from "./terminal-page.mjs";

test("a shell outlives its gateway, and says what is not guaranteed with no shim", async (t) => {
  const front = await startNomadFront(t);
  if (!front) return;
  const { nomad, gateway, alloc } = front;
  const terminal = await openTerminalPage(t, gateway.ui, gateway.managementToken);
  await terminal.open(alloc, []);
  await terminal.run("code=$((2+3)); echo code=$code");
  await terminal.shows("code=5");
  await until(async () => (await gateway.call("api.get", ["/v1/sessions"])).length);
  await gateway.call("server.kill");
  await terminal.says("Reconnecting");
  await terminal.run("echo again=$code");
  await gateway.call("server.start");
  await terminal.shows("again=5");
  assert(await terminal.pane.getByRole("note").isHidden());

  // With its owner away, only the shim reports what a session writes.
  await terminal.page.getByRole("button", { name: "Detach" }).click();
  await terminal.says("Detached");
  await terminal.attach(await terminal.sessionId(), "write");
  await terminal.shows("again=5");
  await terminal.run("echo unseen=$code; exit $code");
  await terminal.says("Exited with code 5");

  await terminal.open(await nomad.runJob(await job({ Meta: { orch_shim: "false" } })), []);
  await terminal.pane.getByRole("note").filter({ hasText: /^Warning: .*shim/ }).waitFor();
  const page = await openPage(t, `${gateway.ui}#/sessions`);
  await page.getByLabel("Token").fill(gateway.managementToken);
  await page.getByRole("button", { name: "Sign in" }).click();
  await page.getByRole("row", { name: /shim/ }).getByRole("button", { name: "Kill" }).click();
  await page.getByRole("alert").filter({ hasText: "may run on" }).waitFor();

  await page.keyboard.press("Escape");
  await page.getByRole("link", { name: "History" }).click();
  await page.getByRole("row", { name: "exit 5" }).getByRole("button", { name: "Play" }).click();
  await page.getByRole("note").filter({ hasText: "Only the task's shim" }).waitFor();
  await page.locator(".player-marks button").first().waitFor();
  await page.locator(".player", { hasText: "unseen=5" }).waitFor();
});
