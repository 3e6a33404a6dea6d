import { button, el } from "./dom";

export interface Dialog {
  body: HTMLElement;
  actions: HTMLElement;
  dismiss: HTMLElement;
  /** Aborted once the dialog has closed. */
  signal: AbortSignal;
  close: () => void;
  retitle: (title: string) => void;
}

let current: Dialog | undefined;

export function closeDialog(): void {
  current?.close();
}

export function isDialogOpen(): boolean {
  return current !== undefined;
}

/** Shows the one modal dialog. The focus starts on `dismiss`, so a stray Enter does no harm. */
export function openDialog(title: string, dismiss: string, kind = ""): Dialog {
  closeDialog();
  const closed = new AbortController();
  const close = () => {
    element.close();
    element.remove();
    // Kept, it would hold all that it showed in memory, even after a sign-out.
    if (current?.signal === closed.signal) current = undefined;
    closed.abort();
  };
  const cancel = button(dismiss, close);
  const body = el("div", { class: "dialog-body" });
  const actions = el("div", { class: "actions" }, cancel);
  const heading = el("h2", { id: "dialog-title" }, title);
  const attributes = { class: `dialog ${kind}`, "aria-labelledby": heading.id };
  const element = el("dialog", attributes, heading, body, actions);
  element.addEventListener("close", close);
  document.body.append(element);
  element.showModal();
  cancel.focus();
  const retitle = (text: string) => (heading.textContent = text);
  current = { body, actions, dismiss: cancel, signal: closed.signal, close, retitle };
  return current;
}

export function problem(text: string): HTMLElement {
  return el("p", { class: "problem", role: "alert" }, text);
}
