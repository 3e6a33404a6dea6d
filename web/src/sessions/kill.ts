import type { Api } from "../api";
import { openDialog, problem } from "../dialog";
import { button, el, facts, fill } from "../dom";
import { type Session, explainRefusal, labelOf, locate, ownerOf, showWork } from "./session";

export function confirmKill(api: Api, session: Session): void {
  const dialog = openDialog("Kill this session?", "Cancel");
  const outcome = el("div");
  fill(
    dialog.body,
    el("p", {}, "Its command is hung up, and everyone attached is told."),
    session.InNomad &&
      !session.Shim &&
      problem("The command may run on, because it has no shim and Nomad cannot end an exec."),
    facts({
      Task: labelOf(session),
      Command: showWork(session),
      Who: ownerOf(session),
      Session: el("code", {}, session.ID),
    }),
    outcome,
  );
  const kill = () => {
    api.send("DELETE", `session/${session.ID}`, locate(session)).then(
      dialog.close,
      (error: unknown) => fill(outcome, problem(explainRefusal(error, "session-kill"))),
    );
  };
  dialog.actions.append(button("Kill session", kill, "danger"));
}
