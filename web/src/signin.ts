import { explain } from "./api";
import { ACLS_OFF, ANONYMOUS, type Identity, identify } from "./auth";
import { problem } from "./dialog";
import { brand, button, el, field, fill, input } from "./dom";
import { readRoute } from "./route";

async function check(secret: string): Promise<Identity> {
  if (/^[!-~]+$/.test(secret)) {
    // A token may be local to the region that a link points at.
    for (const region of new Set(["", readRoute().region])) {
      const identity = await identify(secret, region);
      if (identity && identity !== ACLS_OFF) return identity;
    }
  }
  throw new Error("That token was not accepted. Use its secret ID, and check it has not expired.");
}

/** Covers the page until the user has signed in. `reason` says why they must do so again. */
export function signIn(reason: string): Promise<Identity> {
  return new Promise((resolve) => {
    const finish = (identity: Identity) => {
      page.remove();
      resolve(identity);
    };
    // The input has no name, so no form submission can put the token in a URL.
    const secret = input({ type: "password", required: true, class: "input mono" });
    const message = el("div", {}, reason !== "" && problem(reason));
    const submit = el("button", { class: "button primary" }, "Sign in");
    const form = el(
      "form",
      { class: "signin-card" },
      brand(),
      el("h1", {}, "Sign in"),
      el("p", {}, "Paste the secret ID of your ACL token. It is kept only for this tab."),
      field("Token", secret),
      message,
      submit,
      button("Continue without a token", () => finish(ANONYMOUS), "quiet"),
    );
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      submit.disabled = true;
      fill(message);
      check(secret.value.trim()).then(finish, (error: unknown) => {
        submit.disabled = false;
        fill(message, problem(explain(error)));
        secret.focus();
        secret.select();
      });
    });
    const page = el("main", { class: "signin" }, form);
    document.body.append(page);
    secret.focus();
  });
}
