// The task picker. One query feeds it: the namespaces and jobs are taken from the allocations.
import { type Api, explain, hasStatus } from "../api";
import { parseCommand } from "../command";
import { problem } from "../dialog";
import { button, el, field, fill, input, notice, offer } from "../dom";
import { filesLink } from "../route";
import type { Target } from "../terminal/workspace";
import { watch } from "../watch";
import { TaskList } from "./list";
import { shareLink } from "./share";
import { type Allocation, type Task, distinct, search, targetOf, tasksOf } from "./tasks";

export class Picker {
  readonly element: HTMLElement;
  private readonly query = input({
    class: "input",
    role: "combobox",
    "aria-label": "Search tasks",
    "aria-controls": "tasks",
    "aria-expanded": "true",
    placeholder: "Search job, group, task, node or ID",
  });
  private readonly namespace = el("select", { class: "input" });
  private readonly job = el("select", { class: "input" });
  private readonly command = input({ class: "input mono", placeholder: "The task's shell" });
  private readonly count = el("span", { role: "status" });
  private readonly state = el("div", { class: "picker-state" });
  private readonly refusal = el("div");
  private readonly list: TaskList;
  private region = "";
  private tasks: Task[] | undefined;
  private error: unknown;

  constructor(
    private readonly api: Api,
    private readonly onOpen: (target: Target, command: string[]) => void,
  ) {
    const open = (task: Task) =>
      this.withCommand((command) => {
        if (task.running) this.onOpen(targetOf(this.region, task), command);
        else fill(this.refusal, problem("That task is still starting. Try again in a moment."));
      });
    const share = (task: Task) =>
      this.withCommand(() => shareLink(targetOf(this.region, task), this.command.value));
    const browse = (task: Task) => (location.hash = filesLink(this.region, task.alloc, task.name));
    const withChosen = (act: (task: Task) => void) => {
      const task = this.list.chosen;
      if (task) act(task);
      else fill(this.refusal, problem("Choose a task first."));
    };
    this.list = new TaskList(this.query, open, share);
    for (const control of [this.query, this.command]) {
      control.addEventListener("keydown", (event) => {
        if (event.key !== "Enter" || event.isComposing || event.repeat) return;
        // Otherwise the key would reach the terminal that it opens.
        event.preventDefault();
        withChosen(open);
      });
    }
    this.namespace.addEventListener("input", () => (this.job.value = ""));
    for (const control of [this.query, this.namespace, this.job]) {
      control.addEventListener("input", () => this.draw(true));
    }
    this.element = el(
      "section",
      { class: "picker", "aria-label": "Choose a task" },
      el(
        "div",
        { class: "picker-filters" },
        this.query,
        field("Namespace", this.namespace),
        field("Job", this.job),
      ),
      this.state,
      this.list.element,
      el(
        "div",
        { class: "picker-foot" },
        field("Command", this.command),
        this.refusal,
        el(
          "div",
          { class: "actions" },
          this.count,
          button("Files", () => withChosen(browse)),
          button("Share", () => withChosen(share)),
          button("Open", () => withChosen(open), "primary"),
        ),
      ),
    );
  }

  focus(): void {
    this.query.focus();
  }

  /** Forgets the list, for another region. */
  private reset(): void {
    this.tasks = this.error = undefined;
    this.namespace.value = this.job.value = "";
    this.draw(true);
  }

  narrowTo(namespace: string, job: string): void {
    this.query.value = "";
    offer(this.namespace, [], namespace, "All");
    offer(this.job, [], job, "All");
    this.draw(true);
    this.focus();
  }

  follow(region: string, stop: AbortSignal): void {
    if (region !== this.region) this.reset();
    this.region = region;
    this.draw(false);
    void watch<Allocation>(this.api, "allocations", { region, namespace: "*" }, stop, {
      onList: (allocs) => {
        this.tasks = tasksOf(allocs);
        this.error = undefined;
        this.draw(false);
      },
      onError: (error) => {
        this.error = error;
        if (hasStatus(error, 403)) this.tasks = undefined;
        this.draw(false);
      },
    });
  }

  private withCommand(act: (command: string[]) => void): void {
    fill(this.refusal);
    try {
      act(parseCommand(this.command.value));
    } catch (error) {
      fill(this.refusal, problem(explain(error)));
    }
  }

  private draw(anew: boolean): void {
    const all = this.tasks ?? [];
    const namespace = this.namespace.value;
    const job = this.job.value;
    const within = all.filter((task) => !namespace || task.alloc.Namespace === namespace);
    const ofJob = within.filter((task) => !job || task.alloc.JobID === job);
    const found = search(ofJob, this.query.value);
    offer(this.namespace, distinct(all.map((task) => task.alloc.Namespace)), namespace, "All");
    offer(this.job, distinct(within.map((task) => task.alloc.JobID)), job, "All");
    const part = found.length < all.length ? `${found.length.toLocaleString()} of ` : "";
    const total = `${all.length.toLocaleString()} ${all.length === 1 ? "task" : "tasks"}`;
    fill(this.count, this.tasks && part + total);
    fill(this.state, this.describe(found.length));
    this.list.show(found, anew);
  }

  private describe(found: number): HTMLElement | undefined {
    if (hasStatus(this.error, 403)) {
      return notice(
        "You may not list tasks here",
        "Sign in with a token that has read-job in this region, or choose another region.",
      );
    }
    if (this.error) return problem(`The list is not live. ${explain(this.error)} Trying again…`);
    if (!this.tasks) return el("p", { class: "notice" }, "Loading tasks…");
    if (found) return undefined;
    if (!this.tasks.length) {
      return notice(
        "No tasks are running",
        "Run a job and it appears here. You see the namespaces in which you have read-job.",
      );
    }
    const clear = () => {
      this.query.value = this.namespace.value = this.job.value = "";
      this.draw(true);
      this.focus();
    };
    return notice("No task matches", "Try fewer words.", button("Clear filters", clear));
  }
}
