// Makes a link to a task and a command.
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
