// Who the user is. The token is kept for this tab only.
import { Api, ApiError, hasStatus } from "./api";
import { TabStorage } from "./tab-storage";

const stored = new TabStorage<Identity>("orch.token");

export interface Identity {
  secret: string;
  /** The region that knows the token; empty for the server's own. */
  region: string;
  accessorId: string;
  name: string;
}

export const ANONYMOUS: Identity = { secret: "", region: "", accessorId: "", name: "Anonymous" };
export const ACLS_OFF: Identity = { ...ANONYMOUS, name: "ACLs are off" };

/** Undefined if the region refuses the token. Throws if it could not be asked. */
export async function identify(secret: string, region: string): Promise<Identity | undefined> {
  try {
    const token = await new Api(() => secret).get<{ AccessorID: string; Name: string } | null>(
      "acl/token/self",
      { region },
    );
    if (token?.AccessorID === "acls-disabled") return ACLS_OFF;
    if (!token || token.AccessorID === "anonymous") return undefined;
    return { secret, region, accessorId: token.AccessorID, name: token.Name || "Unnamed token" };
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    if (error.message.includes("ACL support disabled")) return ACLS_OFF;
    // Nomad answers some faulty tokens with a 500.
    if (hasStatus(error, 400, 403, 404) || /ACL token|UUID/i.test(error.message)) return undefined;
    throw error;
  }
}

export function recall(): Identity | undefined {
  return stored.value;
}

export function remember(identity: Identity | undefined): void {
  stored.value = identity === ACLS_OFF ? undefined : identity;
}
