// The near end of bridge.py.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

const here = (name) => fileURLToPath(new URL(name, import.meta.url));

export const BRIDGE = { handle: 0 };

export class Python {
  #process = spawn("/usr/bin/python3", [here("bridge.py")], {
    env: { ...process.env, PYTHONPATH: here("..") },
    stdio: ["pipe", "pipe", "inherit"],
  });
  #exit = once(this.#process, "exit");
  #replies = createInterface({ input: this.#process.stdout })[Symbol.asyncIterator]();

  /** Calls a method of a Python object, or reads an attribute. Calls run one after another. */
  async call(object, name, args = [], keywords = {}) {
    this.#process.stdin.write(`${JSON.stringify({ object, name, args, keywords })}\n`);
    const { value: line, done } = await this.#replies.next();
    assert(!done, "bridge.py has ended");
    const { value, error } = JSON.parse(line);
    if (error) throw new Error(error);
    return value;
  }

  /** Makes a context manager, which stays entered until close(). */
  async enter(name, args, keywords) {
    return this.call(BRIDGE, "enter", [await this.call(BRIDGE, name, args, keywords)]);
  }

  async close() {
    this.#process.stdin.end();
    const [status] = await this.#exit;
    assert.equal(status, 0, "an agent ended badly, or a sanitizer reported: see stderr");
  }
}
