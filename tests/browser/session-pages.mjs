// What the tests of Sessions, History and recordings share.
import { openPage, until } from "./harness.mjs";
import { openTerminalPage } from "./terminal-page.mjs";

export const PHONE = { viewport: { width: 390, height: 844 }, hasTouch: true, isMobile: true };

export const press = (within, name) => within.getByRole("button", { name, exact: true }).click();

export async function signedIn(t, cluster, fragment, { token = cluster.managementToken, ...options } = {}) {
  const page = await openPage(t, cluster.ui + fragment, options);
  await page.getByLabel("Token").fill(token);
  await press(page, "Sign in");
  return page;
}

/** A page of terminals. Its start(script) returns the session's record, once that is listed, and its
 * ended(session) the record at the end. */
export async function openOwner(t, cluster, alloc, token = cluster.managementToken) {
  const terminal = await openTerminalPage(t, cluster.ui, token);
  const find = (matches) => until(async () => (await cluster.call("api.get", ["/v1/sessions"])).find(matches));
  return Object.assign(terminal, {
    async start(script) {
      await terminal.open(alloc, ["sh", "-c", script]);
      return find(({ Command }) => Command?.[2] === script);
    },
    ended: (session) => find(({ ID, State }) => ID === session.ID && State === "ended"),
  });
}

export const played = (page, text) => page.locator(".player .xterm-rows", { hasText: text }).waitFor();
