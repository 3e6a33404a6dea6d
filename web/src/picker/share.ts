// Makes a link to a task and a command.
import { copyText } from "../clipboard";
import { openDialog } from "../dialog";
import { button, el, field, fill, input } from "../dom";
import { href } from "../route";
import type { Target } from "../terminal/workspace";

export function shareLink(target: Target, command: string): void {
  const { region, namespace, jobId: job, allocId: alloc, task } = target;
  const fragment = href("exec", { region, namespace, job, alloc, task, command });
  const url = new URL(location.pathname + fragment, location.href).href;
  const dialog = openDialog(`Share ${target.label} · ${target.detail}`, "Close");
  const link = input({ class: "input mono", readonly: true, value: url });
  const status = el("div", { role: "status" });
  const advice = "Whoever opens it uses their own token, and is asked before anything runs.";
  fill(dialog.body, el("p", {}, advice), field("Link", link), status);
  dialog.actions.append(button("Copy link", () => void copyText(url, "link", status), "primary"));
}
