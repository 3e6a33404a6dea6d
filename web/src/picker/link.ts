// Opens a link to a task. Anybody can write a link, so nothing runs until the user has seen the command
// and its target, and has agreed.
import { listedCommands } from "../access/listed";
import { type Rights, readRights } from "../access/rights";
import { type Api, explain, hasStatus } from "../api";
import { parseCommand, reveal, showCommand } from "../command";
import { type Dialog, openDialog, problem } from "../dialog";
import { type Child, button, el, facts, fill, shortId } from "../dom";
import type { Route } from "../route";
import { taskName } from "../task-name";
import type { Target } from "../terminal/workspace";
import { type Allocation, type Task, targetOf, tasksOf } from "./tasks";

const MAX_COMMAND_LENGTH = 2000;
const UNCHECKED = "Without read-job, the page cannot check that this allocation is of that job and namespace.";

export interface LinkOptions {
  hasToken: boolean;
  onRun: (target: Target, command: string[]) => void;
  onChangeUser: () => void;
}

/** The target as the link names it. */
function readTarget({ region, params }: Route): Target {
  const part = (name: string) => params.get(name) ?? "";
  const [jobId, allocId, task] = [part("job"), part("alloc"), part("task")];
  if (!/^[0-9a-f-]{36}$/.test(allocId) || !task) throw new Error("The link is incomplete. Ask for it again.");
  const caption = { label: taskName(jobId, task), detail: shortId(allocId) };
  return { region, namespace: part("namespace") || "*", jobId, allocId, task, ...caption };
}

function readCommand({ params }: Route): string[] {
  const line = params.get("command") ?? "";
  if (line.length <= MAX_COMMAND_LENGTH) return parseCommand(line);
  throw new Error(`A link's command may have at most ${MAX_COMMAND_LENGTH} characters.`);
}

/** Undefined without read-job. A list is refused for its namespace, whatever exists there. */
async function findTask(api: Api, wanted: Target, signal: AbortSignal): Promise<Task | undefined> {
  const query = { region: wanted.region, namespace: wanted.namespace, prefix: wanted.allocId };
  try {
    const allocs = await api.get<Allocation[] | null>("allocations", query, signal);
    const task = tasksOf(allocs ?? []).find((each) => each.running && each.name === wanted.task);
    if (!task) throw new Error("That task is not running. Choose one from the list.");
    return task;
  } catch (error) {
    if (hasStatus(error, 403)) return undefined;
    throw error;
  }
}

function describe(target: Target, task: Task | undefined): HTMLElement {
  return facts({
    ...(target.jobId && { Job: reveal(target.jobId) }),
    ...(task && { Group: task.group }),
    Task: reveal(target.task),
    Allocation: el("code", {}, target.allocId),
    ...(task && { Node: task.alloc.NodeName }),
    Namespace: reveal(target.namespace),
    Region: reveal(target.region) || "This server's",
  });
}

class Proposal {
  readonly dialog = openDialog("Run this command?", "Cancel");

  constructor(
    private readonly api: Api,
    private readonly options: LinkOptions,
  ) {}

  async show(route: Route): Promise<void> {
    const { body, signal } = this.dialog;
    fill(body, el("p", {}, "Looking for the task…"));
    try {
      const command = readCommand(route);
      const wanted = readTarget(route);
      const task = await findTask(this.api, wanted, signal);
      const target = task ? targetOf(route.region, task) : wanted;
      const rights = await readRights(this.api, target.region, target.namespace, target.jobId);
      fill(body, ...this.propose(target, task, command, rights));
    } catch (error) {
      const isDenied = hasStatus(error, 403);
      this.dialog.retitle("This link cannot be opened");
      fill(body, problem(isDenied ? "The link's region does not accept your token." : explain(error)));
      if (isDenied) this.offerSignIn();
    }
  }

  private propose(target: Target, task: Task | undefined, command: string[], { May, Commands }: Rights): Child[] {
    const run = (words: string[]) => {
      this.dialog.close();
      this.options.onRun(target, words);
    };
    // The server judges whether the command is a listed one, and a refusal leads to a request.
    const mayTry = May.Exec || May.Request || (command.length > 0 && !!Commands?.length);
    const isLacking = !May.Exec && !May.Request;
    if (mayTry) this.dialog.actions.append(button("Run", () => run(command), "primary"));
    else this.offerSignIn();
    if (!mayTry) this.dialog.retitle(Commands?.length ? "Run a listed command?" : "You may not run this");
    const who = this.options.hasToken ? "Your token lacks" : "Without a token you lack";
    const lack = `${who} alloc-exec${task || Commands?.length ? "" : " and read-job"} here.`;
    return [
      mayTry ? el("p", {}, "A link asks to run this with your rights. Nothing has run yet.") : problem(lack),
      (mayTry || !Commands?.length) && el("div", { class: "proposal" }, showCommand(command)),
      describe(target, task),
      !task && (mayTry || !!Commands?.length) && el("p", {}, UNCHECKED),
      isLacking && listedCommands(mayTry ? "Without alloc-exec, you may run only these" : "You may run these", Commands, run),
    ];
  }

  private offerSignIn(): void {
    const { hasToken, onChangeUser } = this.options;
    const change = hasToken ? button("Sign out and switch", onChangeUser) : button("Sign in", onChangeUser, "primary");
    this.dialog.actions.append(change);
  }
}

export function confirmLink(api: Api, route: Route, options: LinkOptions): Dialog {
  const proposal = new Proposal(api, options);
  void proposal.show(route);
  return proposal.dialog;
}
