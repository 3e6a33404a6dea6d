// For a command on a pipe, the part of a terminal's driver that a user expects: echo, erase, lines.
const MAX_LINE_LENGTH = 1 << 16;
// More would only scroll by.
const MAX_ECHO_LENGTH = 1 << 20;
// eslint-disable-next-line no-control-regex -- arrows and the like, which have no meaning here
const ESCAPE_SEQUENCE = /\x1b(\[[ -?]*[@-~]|O?.)?/gs;

export interface LineEvents {
  onEcho(text: string): void;
  onLines(text: string): void;
  onEnd(): void;
  onInterrupt(): void;
}

export class LineEditor {
  private line: string[] = [];
  private hasEnded = false;
  // A paste goes on in one piece: the queues behind this take only so many.
  private echo = "";
  private finished = "";

  constructor(private readonly events: LineEvents) {}

  type(text: string): void {
    for (const key of text.replace(ESCAPE_SEQUENCE, "")) {
      if (key === "\x03") this.interrupt();
      else if (!this.hasEnded) this.edit(key);
    }
    this.flush();
  }

  private interrupt(): void {
    this.line = [];
    this.echo += "^C\n";
    this.flush();
    this.events.onInterrupt();
  }

  private edit(key: string): void {
    if (key === "\r") {
      this.echo += "\n";
      this.finish("\n");
    } else if (key === "\x04") {
      this.hasEnded = this.line.length === 0;
      this.finish("");
      this.flush();
      if (this.hasEnded) this.events.onEnd();
    } else if (key === "\x7f") {
      if (this.line.pop()) this.echo += "\b \b";
    } else if (key >= " " || key === "\t") {
      this.echo += key;
      if (this.line.push(key) === MAX_LINE_LENGTH) this.finish("");
    }
  }

  private finish(ending: string): void {
    this.finished += this.line.splice(0).join("") + ending;
    if (this.echo.length > 2 * MAX_ECHO_LENGTH) this.echo = this.echo.slice(-MAX_ECHO_LENGTH);
  }

  private flush(): void {
    if (this.echo) this.events.onEcho(this.echo);
    if (this.finished) this.events.onLines(this.finished);
    this.echo = this.finished = "";
  }
}
