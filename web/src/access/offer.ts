// What a user can do about a command that was refused: run a listed one, or ask for access.
import { type Api, explain } from "../api";
import { type Dialog, isDialogOpen, openDialog, problem } from "../dialog";
import { badge, button, el, field, fill, input, shortId } from "../dom";
import type { Denial } from "../terminal/pane";
import { watch } from "../watch";
import { listedCommands } from "./listed";
import { type AccessRequest, DURATION_INPUT } from "./request";
import { decide, describe, dialogForm, locate, quote } from "./request";
import { type Rights, readRights } from "./rights";

const DEFAULT_DURATION = "1h";

/** Adds the offer to the terminal's status line, and opens it if the user has just been refused. */
export async function offerAccess(api: Api, denial: Denial): Promise<void> {
  const { region, launch } = denial;
  // The terminal shows the cause in any case.
  const rights = await readRights(api, region, launch.namespace, launch.jobId).catch(() => undefined);
  // With the right to exec, something else is missing, which no request adds.
  if (!rights || rights.May.Exec || denial.stale.aborted) return;
  // A request is for one job, which a link may not have named.
  rights.May.Request &&= launch.jobId !== "";
  if (!rights.May.Request && !rights.Commands?.length) return;
  const open = () => void new Offer(api, denial, rights).show();
  denial.offer(rights.May.Request ? "Request access" : "Allowed commands", open);
  if (!denial.wasStarted && denial.isVisible() && !isDialogOpen()) open();
}

function explainEnd({ State, DecidedBy, RevokedBy }: AccessRequest): string {
  if (State === "denied") return `${DecidedBy} denied the request.`;
  return State === "revoked" ? `${RevokedBy} revoked the request.` : "The request has expired.";
}

class Offer {
  private readonly dialog: Dialog;

  constructor(
    private readonly api: Api,
    private readonly denial: Denial,
    private readonly rights: Rights,
  ) {
    const title = rights.May.Request ? "Request access to" : "Allowed commands in";
    this.dialog = openDialog(`${title} ${denial.launch.jobId || denial.launch.task}`, "Close");
  }

  async show(): Promise<void> {
    const { May, Commands } = this.rights;
    const about = May.Request ? "You may run these without asking" : "You may run these";
    const commands = listedCommands(about, Commands, (command) => this.run(command));
    const pending = May.Request ? await this.findPending() : undefined;
    if (pending) return this.wait(pending);
    fill(this.dialog.body, el("p", {}, this.denial.cause), commands, May.Request && this.form());
    this.dialog.body.querySelector<HTMLElement>("#dialog-form input")?.focus();
  }

  /** One that the user made before, and stopped waiting for. */
  private async findPending(): Promise<AccessRequest | undefined> {
    const { region, launch } = this.denial;
    const query = { region, namespace: launch.namespace, state: "pending" };
    const all = await this.api.get<AccessRequest[] | null>("access/requests", query).catch(() => null);
    return all?.find(({ Person, JobID }) => Person === this.rights.Person && JobID === launch.jobId);
  }

  private form(): HTMLElement {
    const { region, launch } = this.denial;
    const reason = el("input", { class: "input", required: true, autocomplete: "off" });
    const duration = input({ ...DURATION_INPUT, value: DEFAULT_DURATION });
    const submit = el("button", { class: "button primary" }, "Send request");
    const fields = [field("Reason", reason), field("For how long, such as 30m or 2h", duration)];
    if (this.rights.Commands?.length) fields.unshift(el("h3", {}, "Or ask for access"));
    return dialogForm(this.dialog, submit, fields, async () => {
      const body = { JobID: launch.jobId, Duration: duration.value.trim(), Reason: reason.value };
      const query = { region, namespace: launch.namespace };
      const request = await this.api.put<AccessRequest>("access/requests", query, body);
      submit.remove();
      this.wait(request);
    });
  }

  private wait(request: AccessRequest): void {
    const { body, actions, dismiss, signal, close } = this.dialog;
    if (signal.aborted) return;
    const outcome = el("div");
    const waiting = el("div", { role: "status" }, badge("Waiting for an answer", "warn"));
    const what = this.denial.launch.command.length ? "command runs" : "shell opens";
    const advice = `The ${what} once another person approves: on their Access page, or with ` +
      `“orch access approve ${shortId(request.ID)}”. If you close this, the request stays.`;
    fill(body, waiting, el("p", {}, advice), describe(request), outcome);
    const fail = (error: unknown) => fill(outcome, problem(explain(error)));
    const withdraw = button("Withdraw", () => void decide(this.api, request, "Revoke", {}).then(close, fail), "danger apart");
    // Not where a second click on "Send request" would land.
    if (request.May.Revoke) actions.prepend(withdraw);
    dismiss.focus();

    const follow = (latest: AccessRequest) => {
      fill(outcome);
      if (latest.State === "approved") this.run(this.denial.launch.command);
      if (latest.State === "approved" || latest.State === "pending") return;
      withdraw.remove();
      const comment = el("p", {}, quote(latest.State === "revoked" ? latest.RevokeComment : latest.Comment));
      fill(body, problem(explainEnd(latest)), comment, describe(latest));
      dismiss.focus();
    };
    void watch<AccessRequest>(this.api, `access/request/${request.ID}`, locate(request), signal, {
      onList: (found) => found.forEach(follow),
      onError: (error) => fail(`${explain(error)} Trying again.`),
    });
  }

  private run(command: string[]): void {
    this.dialog.close();
    this.denial.run(command);
  }
}
