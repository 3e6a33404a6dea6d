// Trading an identity provider's word for a token, on Nomad's routes.
import { Api, base } from "../api";
import { type Identity, identify } from "../auth";
import { newId } from "../protocol/caller";
import { TabStorage } from "../tab-storage";

const LIST_TIMEOUT_MS = 4000;
const MAX_REFUSAL_LENGTH = 500;
const REDIRECT_URI = new URL("ui/", base).href;

export interface Method {
  Name: string;
  Type: string;
  Default: boolean;
  /** Where it was listed; empty for the server's own. */
  region: string;
}

/** What this tab remembers while it is at the provider. */
interface Attempt {
  method: Method;
  nonce: string;
  state: string;
  /** Where the user was going. */
  fragment: string;
  historyState: unknown;
}

export interface Answer {
  params: URLSearchParams;
  /** Missing unless this tab asked for this answer. */
  attempt?: Attempt;
}

const api = new Api(() => "");
const underWay = new TabStorage<Attempt>("orch.login");

/** Those of the region or, if it has none, the server's own. The default comes first. */
export async function listMethods(wanted: string): Promise<Method[]> {
  const signal = AbortSignal.timeout(LIST_TIMEOUT_MS);
  for (const region of new Set([wanted, ""])) {
    // A token can be pasted all the same.
    const methods = await api.get<Method[] | null>("acl/auth-methods", { region }, signal).catch(() => null);
    if (!methods?.length) continue;
    return methods.map((each) => ({ ...each, region })).sort((a, b) => +b.Default - +a.Default);
  }
  return [];
}

async function logIn(path: string, { Name, region }: Method, proof: object): Promise<Identity> {
  const token = await api.put<{ SecretID: string }>(path, { region }, { AuthMethodName: Name, ...proof });
  const identity = await identify(token.SecretID, region);
  if (!identity) throw new Error("The new token was not accepted. Try again.");
  return { ...identity, isFromLogin: true };
}

export function logInWithJwt(method: Method, jwt: string): Promise<Identity> {
  return logIn("acl/login", method, { LoginToken: jwt });
}

/** Leaves the page for the provider's. */
export async function startOidc(method: Method): Promise<void> {
  const nonce = newId();
  const body = { AuthMethodName: method.Name, RedirectURI: REDIRECT_URI, ClientNonce: nonce };
  const { AuthURL } = await api.put<{ AuthURL: string }>("acl/oidc/auth-url", { region: method.region }, body);
  const state = /^https?:/i.test(AuthURL) && new URL(AuthURL).searchParams.get("state");
  if (!state) throw new Error("The server gave no usable address for the provider.");
  underWay.value = { method, nonce, state, fragment: location.hash, historyState: history.state };
  location.assign(AuthURL);
}

/** After this, no answer to an earlier visit to a provider is taken. */
export function abandonOidc(): void {
  underWay.value = undefined;
}

/** The provider's answer, if the address has one. It is replaced by where the user was going, in the
 * history too. */
export function takeAnswer(): Answer | undefined {
  const params = new URLSearchParams(location.search);
  if (!["code", "state", "error"].some((name) => params.has(name))) return undefined;
  const attempt = underWay.value?.state === params.get("state") ? underWay.value : undefined;
  history.replaceState(underWay.value?.historyState, "", location.pathname + (underWay.value?.fragment ?? ""));
  abandonOidc();
  return { params, attempt };
}

export async function finishOidc({ params, attempt }: Answer): Promise<Identity> {
  // Anybody can write such a link: neither its code nor its words are to be trusted.
  if (!attempt) throw new Error("That sign-in was not started in this tab. Try again.");
  if (params.has("error")) {
    const refusal = [params.get("error"), params.get("error_description")].filter(Boolean).join(": ");
    throw new Error(`${attempt.method.Name} refused: ${refusal.slice(0, MAX_REFUSAL_LENGTH)}`);
  }
  return logIn("acl/oidc/complete-auth", attempt.method, {
    ClientNonce: attempt.nonce,
    State: attempt.state,
    Code: params.get("code") ?? "",
    Iss: params.get("iss") ?? undefined,
    RedirectURI: REDIRECT_URI,
  });
}
