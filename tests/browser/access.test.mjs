// Signing in with a provider, and access on request, standalone.
import assert from "node:assert/strict";
import { test } from "node:test";

import { DEPLOYMENT, openPage, startCluster, startIdentitySource } from "./harness.mjs";
import { Team, openTask, press, says, shows, visit } from "./team.mjs";

const serverSettings = "recording {\n pipes = true\n input = true\n}";
const cluster = await startCluster({ acl: true, serverSettings });
const team = await Team.start(cluster);
const tokensOf = async (name) =>
  (await cluster.call("api.get", ["/v1/acl/tokens"])).filter((token) => (token.PersonName ?? token.Name) === name);

test("a link leads through signing in and a request to a shell, and signing out leaves nothing", async (t) => {
  const alice = await team.askForShell(t);
  const entries = await (await alice.context().newCDPSession(alice)).send("Page.getNavigationHistory");
  assert.deepEqual(entries.entries.filter(({ url }) => /[?&]code=/.test(url)), []);

  assert.equal((await tokensOf("alice@example.com")).length, 1);
  await press(alice, "Sign out");
  await alice.getByRole("button", { name: "Sign in with sso" }).waitFor();
  // Nomad lets no token delete itself.
  assert.equal((await tokensOf("alice@example.com")).length, DEPLOYMENT === "nomad" ? 1 : 0);
  assert.doesNotMatch(await alice.content(), /alice|4711|granted-42|web-/);
});

test("a listed command is offered, and is a readable pipe, in its recording too", async (t) => {
  const bob = await team.signIn(t, "bob");
  await openTask(bob, team.web.JobID);
  await bob.getByRole("dialog").getByRole("button", { name: "tr a-z" }).click();
  await says(bob, "No terminal");
  await shows(bob, "two");
  for (const key of ["a", "x", "Backspace", "ArrowUp", "b", "Enter", "Control+d"]) await bob.keyboard.press(key);
  await says(bob, "Exited with code 0");
  await shows(bob, "AB");
  const lines = (await bob.locator(".xterm-rows > div").allTextContents()).map((line) => line.trimEnd());
  assert.deepEqual(lines.filter(Boolean).sort(), ["AB", "ab", "one", "two"]);
  await press(bob, "Run again");
  await says(bob, "No terminal");
  await bob.keyboard.press("Control+c");
  await says(bob, "Interrupted");

  await visit(bob, "History");
  await press(bob.getByRole("row", { name: "exit 0" }), "Play");
  await bob.getByRole("region", { name: "Input" }).getByText("ab").waitFor();
  await bob.locator(".player .xterm-rows > div", { hasText: /^AB/ }).waitFor();
});

test("the provider's and the server's refusals are shown, and a foreign answer is not believed", async (t) => {
  const page = await team.approach(t, "#/history");
  await press(page, "Cancel");
  await page.getByRole("alert").getByText("sso refused: access_denied").waitFor();
  assert.equal(page.url(), `${cluster.ui}#/history`);

  await press(page, "Sign in with sso");
  await page.getByLabel("User").waitFor();
  await page.goto(`${cluster.ui}?state=other&error=call-this-number`);
  await page.getByRole("alert").getByText("not started in this tab").waitFor();

  await press(page, "Sign in with sso");
  await page.getByLabel("User").fill("dave");
  await page.keyboard.press("Enter");
  await page.getByRole("alert").getByText(/binding/).waitFor();
});

test("a JWT is pasted", async (t) => {
  const signer = await startIdentitySource("Signer");
  const named = DEPLOYMENT === "nomad" ? { TokenNameFormat: "${value.sub}" } : {};
  await team.put("acl/auth-method", await signer("method", ["ci"], named));
  await team.put("acl/binding-rule", { AuthMethod: "ci", BindType: "policy", BindName: "leads" });
  const page = await openPage(t, `${cluster.ui}#/access`);
  await page.getByLabel("Kind").selectOption("JWT for ci");
  await page.getByLabel("JWT", { exact: true }).fill(await signer("sign", [], { sub: "nightly" }));
  await press(page, "Sign in");
  await page.getByRole("banner").getByText("nightly").waitFor();
  await page.getByRole("heading", { name: "Access" }).waitFor();
});
