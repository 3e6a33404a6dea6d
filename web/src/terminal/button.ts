import { button } from "../dom";

/** The small button of a terminal's bars. */
export function barButton(text: string, title: string, onClick: () => void): HTMLButtonElement {
  return Object.assign(button(text, onClick), { className: "term-button", title });
}
