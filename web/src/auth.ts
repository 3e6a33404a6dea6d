// Who the user is. The token is kept for this tab only.
import { readRights } from "./access/rights";
import { Api, ApiError, hasStatus } from "./api";
import { TabStorage } from "./tab-storage";

const DELETE_TIMEOUT_MS = 3000;

const stored = new TabStorage<Identity>("orch.token");

export interface Identity {
  secret: string;
  /** The region that knows the token; empty for the server's own. */
  region: string;
  accessorId: string;
  /** Empty unless the token came from a login that names a person. */
  person: string;
  name: string;
  /** Whether this page's login made the token, so that nothing else uses it. */
  isFromLogin?: boolean;
}

interface Token {
  AccessorID: string;
  Name: string;
}

export const ANONYMOUS: Identity = { secret: "", region: "", accessorId: "", person: "", name: "Anonymous" };
export const ACLS_OFF: Identity = { ...ANONYMOUS, name: "ACLs are off" };

async function readToken(api: Api, region: string): Promise<Token | "refused" | "no ACLs"> {
  try {
    const token = await api.get<Token | null>("acl/token/self", { region });
    if (token?.AccessorID === "acls-disabled") return "no ACLs";
    return !token || token.AccessorID === "anonymous" ? "refused" : token;
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    if (error.message.includes("ACL support disabled")) return "no ACLs";
    // Nomad answers some faulty tokens with a 500.
    if (hasStatus(error, 400, 403, 404) || /ACL token|UUID/i.test(error.message)) return "refused";
    throw error;
  }
}

/** Undefined if the region refuses the token. Throws if it could not be asked. */
export async function identify(secret: string, region: string): Promise<Identity | undefined> {
  const api = new Api(() => secret);
  const token = await readToken(api, region);
  if (token === "refused") return undefined;
  if (token === "no ACLs") return ACLS_OFF;
  const { Person, PersonName } = await readRights(api, region);
  const name = PersonName || token.Name || "Unnamed token";
  return { secret, region, accessorId: token.AccessorID, person: Person, name };
}

/** Throws if the region could not be asked. */
export async function isAccepted({ secret, region }: Identity): Promise<boolean> {
  return (await readToken(new Api(() => secret), region)) !== "refused";
}

/** Whether the token is gone. Nomad lets only a management token delete one. */
export function deleteToken({ secret, region, accessorId }: Identity): Promise<boolean> {
  const options = { timeoutMs: DELETE_TIMEOUT_MS };
  return new Api(() => secret).send("DELETE", `acl/token/${accessorId}`, { region }, options).then(
    () => true,
    () => false,
  );
}

export function recall(): Identity | undefined {
  return stored.value;
}

export function remember(identity: Identity | undefined): void {
  stored.value = identity === ACLS_OFF ? undefined : identity;
}
