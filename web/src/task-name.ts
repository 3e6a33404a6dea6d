// What a task is called, so that no two rows or tabs look alike.
import { shortId } from "./dom";

export interface Copy {
  JobID: string;
  AllocID: string;
  /** "job.group[index]". Missing or empty where it is not known. */
  AllocName?: string;
}

/** "group[index]", or empty. A job's ID and a group's name may both hold dots. */
export function groupOf({ JobID, AllocName = "" }: Copy): string {
  return AllocName.startsWith(`${JobID}.`) ? AllocName.slice(JobID.length + 1) : AllocName;
}

/** With the allocation's ID, since a system job's copies all have the index 0. */
export function copyOf(copy: Copy): string {
  return [groupOf(copy), shortId(copy.AllocID)].filter(Boolean).join(" · ");
}

export function taskName(jobId: string, task: string): string {
  return jobId ? `${jobId} / ${task}` : task;
}
