import type { Api } from "../api";

export interface Rights {
  Person: string;
  PersonName: string;
  WhyNoPerson: string;
  PolicyFault: string;
  Management: boolean;
  May: Record<"Exec" | "Forward" | "Request" | "Approve", boolean>;
  /** Those that may be run without the right to exec. */
  Commands: string[][] | null;
}

/** The caller's rights in that job, or in any. */
export function readRights(api: Api, region: string, namespace = "*", job = ""): Promise<Rights> {
  return api.get("access/self", { region, namespace, job });
}
