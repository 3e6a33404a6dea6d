import type { Api } from "../api";

export interface Rights {
  Person: string;
  PersonName: string;
  PolicyFault: string;
  May: Record<"Exec" | "Request" | "Approve", boolean>;
  /** Those that may be run without the right to exec. */
  Commands: string[][] | null;
}

/** The caller's rights in that job, or in any. */
export function readRights(api: Api, region: string, namespace = "*", job = ""): Promise<Rights> {
  return api.get("access/self", { region, namespace, job });
}
