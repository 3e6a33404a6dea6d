// One user's time in this browser tab. A page cannot erase the tab's history, whose addresses hold
// searches and paths. So each entry has the number of its visit, and Back does not lead into an earlier one.
import { href } from "./route";
import { TabStorage } from "./tab-storage";

const visit = new TabStorage<{ number: number; user: string }>("orch.visit");
const currentNumber = () => visit.value?.number ?? 0;

/** Goes on with the last visit if that was this user's, or that of a caller with no token. */
export function beginVisit(user: string): void {
  if (visit.value?.user && visit.value.user !== user) endVisit();
  visit.value = { number: currentNumber(), user };
}

export function endVisit(): void {
  visit.value = { number: currentNumber() + 1, user: "" };
  dropEarlierAddress();
}

export function markAddress(): void {
  history.replaceState(currentNumber(), "");
}

export function dropEarlierAddress(): void {
  const mark: unknown = history.state;
  if (typeof mark === "number" && mark < currentNumber()) history.replaceState(null, "", href("tasks", {}));
}
