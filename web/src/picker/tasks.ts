// The picker's rows: one for each task of each allocation that has not ended.
import { type Copy, copyOf, groupOf, taskName } from "../task-name";
import type { Target } from "../terminal/workspace";

export interface Allocation {
  ID: string;
  Name: string;
  Namespace: string;
  JobID: string;
  NodeName: string;
  ClientStatus: string;
  TaskStates: Record<string, { State: string }> | null;
}

export interface Task {
  key: string;
  alloc: Allocation;
  name: string;
  /** "group[index]". */
  group: string;
  running: boolean;
  /** What a search looks in. */
  text: string;
}

const collator = new Intl.Collator(undefined, { numeric: true });
const compare = (a: string, b: string) => collator.compare(a, b);

const asCopy = ({ JobID, ID, Name }: Allocation): Copy => ({ JobID, AllocID: ID, AllocName: Name });

function taskOf(alloc: Allocation, name: string, running: boolean): Task {
  const group = groupOf(asCopy(alloc));
  const paths = [name, `${group}/${name}`, `${group.replace(/\[\d+\]$/, "")}/${name}`];
  const shown = [alloc.Name, alloc.Namespace, alloc.NodeName, running ? "" : "starting"];
  const text = [...paths.map((path) => `${alloc.JobID}/${path}`), ...shown].join(" ").toLowerCase();
  return { key: `${alloc.ID}/${name}`, alloc, name, group, running, text };
}

export function tasksOf(allocs: Allocation[]): Task[] {
  return allocs
    .filter((alloc) => alloc.ClientStatus === "running" || alloc.ClientStatus === "pending")
    .sort((a, b) => compare(a.Name, b.Name) || compare(a.ID, b.ID))
    .flatMap((alloc) =>
      Object.entries(alloc.TaskStates ?? {})
        .filter(([, task]) => task.State !== "dead")
        .map(([name, task]) => taskOf(alloc, name, task.State === "running")),
    );
}

/** Those that have every word. An ID counts from its start, or "db" would match one in eight. */
export function search(tasks: Task[], query: string): Task[] {
  const words = query.toLowerCase().replace(/\s*\/\s*/g, "/").split(/[\s·]+/).filter(Boolean);
  const has = (task: Task, word: string) =>
    task.text.includes(word) || (word.length >= 4 && task.alloc.ID.startsWith(word));
  return tasks.filter((task) => words.every((word) => has(task, word)));
}

export function distinct(names: string[]): string[] {
  return [...new Set(names)].sort(compare);
}

export function targetOf(region: string, { alloc, name }: Task): Target {
  return {
    region,
    namespace: alloc.Namespace,
    jobId: alloc.JobID,
    allocId: alloc.ID,
    task: name,
    label: taskName(alloc.JobID, name),
    detail: copyOf(asCopy(alloc)),
  };
}
