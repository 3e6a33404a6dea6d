// A team that signs in with a real provider, and what its people do in both modes. Developers (alice
// and bob) may ask for access, and run one listed command; leads (carol) approve.
import assert from "node:assert/strict";

import { DEPLOYMENT, job, openPage, startIdentitySource } from "./harness.mjs";

export const LISTED = ["sh", "-c", "echo one; echo two >&2; tr a-z A-Z"];
const REASON = "<img src=x> ticket 4711";
/** Nomad's tokens tell their person only by their name. */
const NAMED_TOKENS = { TokenNameFormat: "${value.email}" };
const RULES = {
  developers: `
    namespace "default" {
      capabilities      = ["read-job"]
      orch_capabilities = ["access-request", "alloc-node-exec"]
      allow_exec        = [${JSON.stringify(LISTED)}]
    }
    namespace "staging" {
      capabilities      = ["read-job"]
      orch_capabilities = ["alloc-exec", "alloc-node-exec"]
    }`,
  leads: `namespace "default" { orch_capabilities = ["access-approve"] }`,
};

export const press = (within, name) => within.getByRole("button", { name, exact: true }).click();
export const visit = (page, name) => page.getByRole("navigation").getByRole("link", { name }).click();
export const shows = (page, text) => page.locator(".xterm-rows:visible", { hasText: text }).waitFor();
export const says = (page, text) => page.locator(".term-status:visible", { hasText: text }).waitFor();
export const openTask = (page, name) => page.getByRole("listbox").getByRole("option", { name }).click();

export class Team {
  /** `admin` takes the ACL objects and jobs, and `front` serves the page. `fields` are those of the
   * method "sso". */
  static async start(admin, front = admin, fields = DEPLOYMENT === "nomad" ? NAMED_TOKENS : {}) {
    const team = Object.assign(new Team(), { admin, front, fields });
    team.provider = await startIdentitySource("Provider");
    await team.put("namespace/staging", { Name: "staging" });
    await team.setTokenLife("1h", "acl/auth-method");
    for (const [group, rules] of Object.entries(RULES)) {
      await team.put(`acl/policy/${group}`, { Name: group, Rules: rules });
      const rule = { Selector: `"${group}" in list.groups`, BindType: "policy", BindName: group };
      await team.put("acl/binding-rule", { AuthMethod: "sso", ...rule });
    }
    team.web = await admin.runJob(await job({ name: "web" }));
    return team;
  }

  put(path, body) {
    return this.admin.call("api.put", [`/v1/${path}`, body]);
  }

  async setTokenLife(life, path = "acl/auth-method/sso") {
    const fields = { ...this.fields, MaxTokenTTL: life };
    await this.put(path, await this.provider("method", ["sso", this.front.ui], fields));
  }

  /** A page that has come to the provider's form. */
  async approach(t, fragment = "") {
    const page = await openPage(t, this.front.ui + fragment);
    await press(page, "Sign in with sso");
    await page.getByLabel("User").waitFor();
    return page;
  }

  async signIn(t, user, fragment = "") {
    const page = await this.approach(t, fragment);
    await this.answerAs(page, user);
    return page;
  }

  async answerAs(page, user) {
    await page.getByLabel("User").fill(user);
    await page.keyboard.press("Enter");
    await page.getByRole("banner").getByText(`${user}@example.com`).waitFor();
  }

  /** From a link, signed out, to a shell and its revocation. Returns alice's page. */
  async askForShell(t) {
    const link = `#/exec?namespace=default&alloc=${this.web.ID}&task=main`;
    const alice = await this.signIn(t, "alice", link);
    assert.equal(new URL(alice.url()).search, "");
    await press(alice, "Run");
    await alice.getByRole("dialog").getByText(/Permission denied.*alloc-exec/).waitFor();
    const carol = await this.signIn(t, "carol");
    await alice.keyboard.type(`${REASON}\t30m\n`);
    await alice.getByText("Waiting for an answer").waitFor();

    await carol.getByRole("link", { name: "Access 1" }).click();
    const row = carol.getByRole("row").filter({ hasText: REASON });
    await press(row, "Approve");
    await carol.getByLabel("For a shorter time").fill("2h");
    await carol.keyboard.press("Enter");
    await carol.getByRole("alert").getByText("what was asked for").waitFor();
    await carol.getByLabel("For a shorter time").fill("20m");
    await carol.keyboard.press("Enter");
    await row.getByText(/^(20|19) min left$/).waitFor();
    await carol.getByRole("link", { name: "Access", exact: true }).waitFor();

    await says(alice, "Live");
    await alice.keyboard.type("echo granted-$((6*7))\n");
    await shows(alice, "granted-42");
    await visit(alice, "Sessions");
    await alice.getByRole("row", { name: "alice@example.com" }).getByRole("link", { name: "Request" }).click();
    await alice.getByText("Approved by carol@example.com").waitFor();
    assert.equal((await alice.locator("img").count()) + (await carol.locator("img").count()), 0);

    await visit(alice, "Tasks");
    await press(row, "Revoke");
    await press(carol.getByRole("dialog"), "Revoke");
    await says(alice, /Access lost.*Request access/);
    await row.getByText("Revoked by carol@example.com").waitFor();
    return alice;
  }

  /** A token expires under a terminal. Returns the page, which asks to sign in again. */
  async outliveToken(t, alloc) {
    const page = await this.approach(t);
    await this.setTokenLife("12s");
    await this.answerAs(page, "bob");
    await this.setTokenLife("1h");
    await openTask(page, alloc.JobID);
    await says(page, "Live");
    await page.keyboard.type("kept=$((6*7)); echo before-$kept\n");
    await shows(page, "before-42");
    await page.getByText("Sign in again as bob@example.com to get your terminals back").waitFor();
    assert.doesNotMatch(await page.locator("body").textContent(), /before-42/);
    return page;
  }

  async takeTerminalBack(t) {
    const alloc = await this.admin.runJob(await job({ name: "beta", Namespace: "staging" }));
    const page = await this.outliveToken(t, alloc);
    await press(page, "Sign in with sso"); // The provider remembers him.
    await says(page, "Live");
    await page.keyboard.type("echo after-$kept\n");
    await shows(page, "after-42");
    return alloc;
  }
}
