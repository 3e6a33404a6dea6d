// For a command on a pipe, the part of a terminal's driver that a user expects: echo, erase, lines.
const MAX_LINE_LENGTH = 1 << 16;
// eslint-disable-next-line no-control-regex -- arrows and the like, which have no meaning here
const ESCAPE_SEQUENCE = /\x1b(\[[ -?]*[@-~]|O?.)?/gs;

export interface LineEvents {
  onEcho(text: string): void;
  onLine(text: string): void;
  onEnd(): void;
  onInterrupt(): void;
}

export class LineEditor {
  private line: string[] = [];
  private hasEnded = false;

  constructor(private readonly events: LineEvents) {}

  type(text: string): void {
    for (const key of text.replace(ESCAPE_SEQUENCE, "")) {
      if (key === "\x03") this.interrupt();
      else if (!this.hasEnded) this.edit(key);
    }
  }

  private interrupt(): void {
    this.line = [];
    this.events.onEcho("^C\n");
    this.events.onInterrupt();
  }

  private edit(key: string): void {
    if (key === "\r") {
      this.events.onEcho("\n");
      this.send("\n");
    } else if (key === "\x04") {
      this.hasEnded = this.line.length === 0;
      if (this.hasEnded) this.events.onEnd();
      else this.send("");
    } else if (key === "\x7f") {
      if (this.line.pop()) this.events.onEcho("\b \b");
    } else if (key >= " " || key === "\t") {
      this.events.onEcho(key);
      if (this.line.push(key) === MAX_LINE_LENGTH) this.send("");
    }
  }

  private send(ending: string): void {
    this.events.onLine(this.line.splice(0).join("") + ending);
  }
}
