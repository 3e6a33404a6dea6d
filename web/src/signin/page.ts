import { explain } from "../api";
import { ACLS_OFF, ANONYMOUS, type Identity, identify } from "../auth";
import { problem } from "../dialog";
import { type Child, brand, button, el, field, fill, input, onSubmit } from "../dom";
import { readRoute } from "../route";
import { hasSavedTerminals } from "../terminal/workspace";
import { type Method, abandonOidc, listMethods, logInWithJwt, startOidc } from "./login";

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

/** Why the user must sign in again. */
export function explainLoss({ person, name }: Identity): HTMLElement {
  if (!person) return problem("Your token has expired or was deleted. Sign in with another.");
  const advice = `Sign in again as ${name} to get your terminals back. They wait only a short while.`;
  return problem(`Your sign-in has expired. ${hasSavedTerminals() ? advice : "Sign in again."}`);
}

/** Chooses what is pasted: an ACL token, or a JWT for one of `methods`. */
function chooseKind(methods: Method[]): HTMLSelectElement {
  const kinds = ["ACL token", ...methods.map((method) => `JWT for ${method.Name}`)];
  return el("select", { class: "input" }, ...kinds.map((kind) => el("option", {}, kind)));
}

/** `act` runs with `control` disabled. If it fails, `message` says why and the focus goes to `retryAt`. */
async function attempt(control: HTMLButtonElement, act: () => Promise<void>, message: Element, retryAt: HTMLElement) {
  control.disabled = true;
  fill(message);
  await act().catch((error: unknown) => fill(message, problem(explain(error))));
  control.disabled = false;
  retryAt.focus();
  if (retryAt instanceof HTMLInputElement) retryAt.select();
}

function providerButton(method: Method, isFirst: boolean, message: Element): HTMLElement {
  const start = () => void attempt(control, () => startOidc(method), message, control);
  const control = button(`Sign in with ${method.Name}`, start, isFirst ? "primary" : "");
  return control;
}

function drawForm(methods: Method[], reason: Child, finish: (identity: Identity) => void): HTMLElement {
  const message = el("div", {}, reason);
  const jwtMethods = methods.filter((method) => method.Type === "JWT");
  const providers = methods
    .filter((method) => method.Type === "OIDC")
    .map((method, position) => providerButton(method, position === 0, message));
  const kind = chooseKind(jwtMethods);
  // The input has no name, so no form submission can put the token in a URL.
  const secret = input({ type: "password", required: true, class: "input mono" });
  const advice = el("p");
  const secretField = el("div");
  const chosenMethod = () => jwtMethods[kind.selectedIndex - 1];
  const drawKind = () => {
    const what = chosenMethod() ? "a JWT. The token that it gets" : "the secret ID of your ACL token. It";
    fill(advice, `Paste ${what} is kept only for this tab.`);
    fill(secretField, field(chosenMethod() ? "JWT" : "Token", secret));
  };
  kind.addEventListener("change", drawKind);
  drawKind();
  const submit = el("button", { class: providers.length ? "button" : "button primary" }, "Sign in");
  // A link chooses the region, and so who gets the JWT.
  const region = methods[0]?.region;
  const form = el(
    "form",
    { class: "signin-card" },
    brand(),
    el("h1", {}, region ? `Sign in to ${region}` : "Sign in"),
    message,
    ...providers,
    providers.length > 0 && el("div", { class: "divider" }, "or"),
    advice,
    jwtMethods.length > 0 && field("Kind", kind),
    secretField,
    submit,
    button("Continue without a token", () => finish(ANONYMOUS), "quiet"),
  );
  const usePasted = async () => {
    const method = chosenMethod();
    const text = secret.value.trim();
    finish(await (method ? logInWithJwt(method, text) : check(text)));
  };
  onSubmit(form, () => void attempt(submit, usePasted, message, secret));
  return form;
}

/** Takes the page until the user has signed in, or has left for a provider. `reason` says why they
 * are here. */
export async function signIn(reason: Child): Promise<Identity> {
  document.title = "Sign in · orch";
  const methods = await listMethods(readRoute().region);
  const identity = await new Promise<Identity>((finish) => {
    const form = drawForm(methods, reason, finish);
    fill(document.body, el("main", { class: "signin" }, form));
    form.querySelector<HTMLElement>("button, input")?.focus();
  });
  abandonOidc();
  return identity;
}
