// xterm.js repeats some sequences as often as they say, so one of them could hang the page.
import type { Terminal } from "@xterm/xterm";

const REPEATING_SEQUENCES = ["b", "I", "L", "M", "S", "T", "Z"];
const MAX_REPEATS = 1000;

export function ignoreHugeRepeats(terminal: Terminal): void {
  for (const final of REPEATING_SEQUENCES) {
    terminal.parser.registerCsiHandler({ final }, ([count]) => Number(count) > MAX_REPEATS);
  }
}
