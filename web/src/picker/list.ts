// A listbox of tasks that has elements only for the rows in view.
import { betweenClicks, el, fill, shortId } from "../dom";
import type { Task } from "./tasks";

const ROW_PX = 52; // as .task in picker.css
const SPARE_ROWS = 4;

export class TaskList {
  readonly element = el("div", {
    id: "tasks",
    class: "task-list",
    role: "listbox",
    "aria-label": "Tasks",
    tabindex: "-1",
  });
  private readonly canvas = el("div", { class: "task-canvas" });
  private readonly redraw = betweenClicks(this.canvas);
  private tasks: Task[] = [];
  private rows = new Map<string, HTMLElement>();
  /** A key, not a position: an update must not move the choice to another task. */
  private chosenKey: string | undefined;

  /** `control` keeps the focus, and its keys move through the list. */
  constructor(
    private readonly control: HTMLElement,
    private readonly onOpen: (task: Task) => void,
    private readonly onShare: (task: Task) => void,
  ) {
    this.element.append(this.canvas);
    this.element.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(this.element);
    control.addEventListener("keydown", (event) => this.onKey(event));
  }

  get chosen(): Task | undefined {
    return this.tasks.find((task) => task.key === this.chosenKey);
  }

  /** `anew` starts again from the top. */
  show(tasks: Task[], anew: boolean): void {
    this.tasks = tasks;
    this.canvas.style.height = `${tasks.length * ROW_PX}px`;
    if (anew) this.element.scrollTop = 0;
    if (anew || this.chosenKey === undefined) this.chosenKey = tasks[0]?.key;
    this.draw();
  }

  private onKey(event: KeyboardEvent): void {
    if (event.isComposing) return;
    const page = Math.floor(this.element.clientHeight / ROW_PX);
    const step = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page }[event.key];
    if (step === undefined) return;
    event.preventDefault();
    const from = this.tasks.findIndex((task) => task.key === this.chosenKey);
    const to = Math.max(0, Math.min(from + step, this.tasks.length - 1));
    this.chosenKey = this.tasks[to]?.key;
    const lowest = (to + 1) * ROW_PX - this.element.clientHeight;
    this.element.scrollTop = Math.min(Math.max(this.element.scrollTop, lowest), to * ROW_PX);
    this.draw();
  }

  private draw(): void {
    this.redraw(() => this.drawRows());
  }

  private drawRows(): void {
    const { scrollTop, clientHeight } = this.element;
    const first = Math.max(0, Math.floor(scrollTop / ROW_PX) - SPARE_ROWS);
    const end = Math.ceil((scrollTop + clientHeight) / ROW_PX) + SPARE_ROWS;
    const rows = new Map<string, HTMLElement>();
    this.control.removeAttribute("aria-activedescendant");
    this.tasks.slice(first, end).forEach((task, offset) => {
      const position = first + offset;
      const look = `${task.key} ${task.running}`;
      const row = this.rows.get(look) ?? this.row(task);
      rows.set(look, row);
      row.id = `task-${position}`;
      row.style.top = `${position * ROW_PX}px`;
      row.ariaPosInSet = String(position + 1);
      row.ariaSetSize = String(this.tasks.length);
      row.ariaSelected = String(task.key === this.chosenKey);
      if (task.key === this.chosenKey) this.control.setAttribute("aria-activedescendant", row.id);
    });
    this.rows = rows;
    fill(this.canvas, ...rows.values());
  }

  private row(task: Task): HTMLElement {
    const { alloc } = task;
    // For the pointer. An option cannot hold a control, so the picker has a button as well.
    const share = el("span", { class: "task-share", "aria-hidden": "true" }, "Share");
    const state = task.running ? "" : "starting · ";
    const title = `${alloc.Name} / ${task.name} on ${alloc.NodeName}`;
    const row = el(
      "div",
      { class: "task", role: "option", "aria-disabled": String(!task.running), title },
      el("span", { class: task.running ? "dot ok" : "dot warn" }),
      el("span", { class: "task-name" }, el("b", {}, alloc.JobID), ` / ${task.name}`),
      el(
        "span",
        { class: "task-place" },
        el("span", { class: "task-group" }, task.group),
        " · ",
        el("code", {}, shortId(alloc.ID)),
        ` · ${state}${alloc.Namespace} · ${alloc.NodeName}`,
      ),
      share,
    );
    row.addEventListener("click", (event) => {
      if (event.detail > 1) return; // A double click opens one shell.
      this.chosenKey = task.key;
      this.draw();
      (event.target === share ? this.onShare : this.onOpen)(task);
    });
    return row;
  }
}
