// The bar that searches a terminal's output.
import { el } from "../dom";
import { barButton } from "./button";
import type { Screen } from "./screen";

const DECORATIONS = {
  matchBorder: "#c99700",
  matchOverviewRuler: "#c99700",
  activeMatchBorder: "#e8590c",
  activeMatchColorOverviewRuler: "#e8590c",
};

export class Finder {
  private readonly field = el("input", {
    type: "text",
    "aria-label": "Find in the output",
    placeholder: "Find",
    spellcheck: "false",
  });
  private readonly tally = el("span", { class: "term-tally", "aria-live": "polite" });
  readonly element = el(
    "div",
    { class: "term-finder", role: "search", hidden: "" },
    this.field,
    this.tally,
    barButton("Previous", "Shift+Enter", this.find.bind(this, "findPrevious")),
    barButton("Next", "Enter", this.find.bind(this, "findNext")),
    barButton("Done", "Escape", this.close.bind(this)),
  );

  constructor(private readonly screen: Screen) {
    screen.search.onDidChangeResults(({ resultIndex, resultCount }) => {
      const place = resultIndex < 0 ? "" : `${String(resultIndex + 1)} of `;
      this.tally.textContent = resultCount ? place + String(resultCount) : "No match";
    });
    this.field.addEventListener("input", this.find.bind(this, "findPrevious"));
    this.element.addEventListener("keydown", (event) => {
      if (event.isComposing) return;
      if (event.key === "Escape") this.close();
      else if (event.key === "Enter" && event.target === this.field)
        this.find(event.shiftKey ? "findPrevious" : "findNext");
    });
  }

  open(): void {
    this.element.hidden = false;
    this.field.focus();
    this.field.select();
  }

  private close(): void {
    this.element.hidden = true;
    this.screen.search.clearDecorations();
    this.screen.focus();
  }

  private find(direction: "findNext" | "findPrevious"): void {
    this.screen.search[direction](this.field.value, { decorations: DECORATIONS });
    if (!this.field.value) this.tally.textContent = "";
  }
}
