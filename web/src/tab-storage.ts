/**
 * A value that outlives a reload. "Duplicate tab" copies sessionStorage, so the value is there only
 * between one page and the next, and otherwise in memory.
 */
export class TabStorage<T> {
  value: T | undefined;

  constructor(name: string) {
    // Another cluster may lie under another prefix of this host.
    const key = `${name}:${new URL("..", location.href).pathname}`;
    const stored = sessionStorage.getItem(key);
    if (stored) this.value = JSON.parse(stored) as T;
    sessionStorage.removeItem(key);
    addEventListener("pageshow", () => sessionStorage.removeItem(key));
    addEventListener("pagehide", () => {
      if (this.value !== undefined) sessionStorage.setItem(key, JSON.stringify(this.value));
    });
  }
}
