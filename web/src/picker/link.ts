// Links to a task. Anybody can write a link, so nothing runs until the user has seen the command
// and its target, as the server names it, and has agreed.
import { type Api, explain, hasStatus } from "../api";
import { parseCommand, showCommand } from "../command";
import { type Dialog, openDialog, problem } from "../dialog";
import { button, el, facts, field, fill, input } from "../dom";
import { type Route, href } from "../route";
import type { Target } from "../terminal/workspace";
import { type Allocation, type Task, targetOf, tasksOf } from "./tasks";

const MAX_COMMAND_LENGTH = 2000;

export function shareLink(target: Target, command: string): void {
  const { region, namespace, allocId: alloc, task } = target;
  const fragment = href("exec", { region, namespace, alloc, task, command });
  const url = new URL(location.pathname + fragment, location.href).href;
  const dialog = openDialog(`Share ${target.label}`, "Close");
  const link = input({ class: "input mono", readonly: true, value: url });
  const status = el("p", { role: "status" });
  const advice = "Whoever opens it uses their own token, and is asked before anything runs.";
  fill(dialog.body, el("p", {}, advice), field("Link", link), status);
  const copy = async () => {
    link.select();
    try {
      await navigator.clipboard.writeText(url);
      fill(status, "Copied.");
    } catch {
      fill(status, "The browser does not let this page copy. The link is selected for you.");
    }
  };
  dialog.actions.append(button("Copy link", () => void copy(), "primary"));
}

async function findTask(api: Api, { region, params }: Route, signal: AbortSignal): Promise<Task> {
  const id = params.get("alloc") ?? "";
  if (!/^[0-9a-f-]{36}$/.test(id)) throw new Error("The link is incomplete. Ask for it again.");
  const query = { region, namespace: params.get("namespace") ?? "" };
  const allocs = await api.get<Allocation>(`allocation/${id}`, query, signal).then(
    (alloc) => [alloc],
    (error: unknown) => {
      if (hasStatus(error, 403, 404)) return [];
      throw error;
    },
  );
  const task = tasksOf(allocs).find((each) => each.running && each.name === params.get("task"));
  if (task) return task;
  throw new Error("That task is not running, or you may not see it. Choose one from the list.");
}

type OnRun = (target: Target, command: string[]) => void;

export function confirmLink(api: Api, route: Route, onRun: OnRun): Dialog {
  const dialog = openDialog("Run this command?", "Cancel");
  void propose(api, route, dialog, onRun);
  return dialog;
}

async function propose(api: Api, route: Route, dialog: Dialog, onRun: OnRun): Promise<void> {
  fill(dialog.body, el("p", {}, "Looking for the task…"));
  try {
    const line = route.params.get("command") ?? "";
    if (line.length > MAX_COMMAND_LENGTH) {
      throw new Error(`A link's command may have at most ${MAX_COMMAND_LENGTH} characters.`);
    }
    const command = parseCommand(line);
    const task = await findTask(api, route, dialog.signal);
    fill(
      dialog.body,
      el("p", {}, "A link asks to run this with your rights. Nothing has run yet."),
      el("div", { class: "proposal" }, showCommand(command)),
      facts({
        Job: task.alloc.JobID,
        Task: task.name,
        Allocation: el("code", {}, task.alloc.ID),
        Node: task.alloc.NodeName,
        Namespace: task.alloc.Namespace,
        Region: route.region || "This server's",
      }),
    );
    const run = () => {
      dialog.close();
      onRun(targetOf(route.region, task), command);
    };
    dialog.actions.append(button("Run", run, "primary"));
  } catch (error) {
    fill(dialog.body, problem(explain(error)));
  }
}
