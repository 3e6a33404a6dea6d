/**
 * A value that outlives a reload. "Duplicate tab" copies sessionStorage, so the value is there only
 * between one page and the next, and otherwise in memory.
 */
export class TabStorage<T> {
  value: T | undefined;

  constructor(name: string) {
    // Another cluster may lie under another prefix of this host.
    const key = `${name}:${new URL("..", location.href).pathname}`;
    const take = () => {
      const stored = sessionStorage.getItem(key);
      this.value = stored ? (JSON.parse(stored) as T) : undefined;
      sessionStorage.removeItem(key);
    };
    take();
    // Back may revive a page as it was. What counts is what the page after it left.
    addEventListener("pageshow", (event) => event.persisted && take());
    addEventListener("pagehide", () => {
      if (this.value !== undefined) sessionStorage.setItem(key, JSON.stringify(this.value));
    });
  }
}
