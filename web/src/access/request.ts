// An access request, and how its parts are shown.
import { type Api, explain } from "../api";
import { type Dialog, problem } from "../dialog";
import { type Child, detailed, el, facts, fill, onSubmit } from "../dom";
import { showDuration } from "../time";

export type Verb = "Approve" | "Deny" | "Revoke";

export interface AccessRequest {
  ID: string;
  Region: string;
  Namespace: string;
  JobID: string;
  Person: string;
  PersonName: string;
  Reason: string;
  /** In nanoseconds. */
  Duration: number;
  State: "pending" | "approved" | "denied" | "revoked" | "expired";
  CreateTime: string;
  DecidedBy: string;
  Comment: string;
  ExpirationTime: string | null;
  RevokedBy: string;
  RevokeComment: string;
  May: Record<Verb, boolean>;
}

/** For a duration that is typed, which the server checks in earnest. */
export const DURATION_INPUT = {
  class: "input",
  required: true,
  pattern: String.raw`\s*(\d+(\.\d+)?[hms])+\s*`,
  title: "Such as 30m, 1h or 1h30m",
};

export function locate(request: AccessRequest): Record<string, string> {
  return { region: request.Region, namespace: request.Namespace };
}

export function decide(api: Api, request: AccessRequest, verb: Verb, fields: object): Promise<unknown> {
  return api.put(`access/request/${request.ID}/${verb.toLowerCase()}`, locate(request), fields);
}

export function prose(text: string): HTMLElement {
  return el("span", { class: "prose" }, text);
}

export function quote(comment: string): Child {
  return !!comment && prose(`“${comment}”`);
}

export function lengthOf(request: AccessRequest): string {
  return showDuration(request.Duration / 1e6);
}

export function describe(request: AccessRequest): HTMLElement {
  return facts({
    // People may choose their own name at a provider, but not their subject.
    Who: detailed(prose(request.PersonName), prose(request.Person)),
    Job: prose(request.JobID),
    Namespace: request.Namespace,
    For: lengthOf(request),
    Reason: prose(request.Reason),
    Request: el("code", {}, request.ID),
  });
}

/** A form for a dialog, whose button it adds to the dialog's own. It shows why `send` failed. */
export function dialogForm(
  dialog: Dialog,
  submit: HTMLButtonElement,
  fields: HTMLElement[],
  send: () => Promise<void>,
): HTMLElement {
  const form = el("form", { id: "dialog-form" }, ...fields);
  const outcome = el("div", { hidden: true });
  form.append(outcome);
  // Not `disabled`, which would drop the keyboard's focus.
  let isBusy = false;
  onSubmit(form, () => {
    if (isBusy) return;
    isBusy = outcome.hidden = true;
    send().catch((error: unknown) => {
      isBusy = outcome.hidden = false;
      fill(outcome, problem(explain(error)));
    });
  });
  submit.setAttribute("form", form.id);
  dialog.actions.append(submit);
  return form;
}
