// Keeps each session in the row where the user first saw it, so that a click hits what was aimed at.
import { type Session, isLive } from "./session";

const MAX_ROWS = 300;

export class SteadyRows {
  /** In the order of the rows. */
  private readonly rows = new Map<string, Session>();
  private listed = new Set<string>();

  /** `appends` puts new sessions at the end; otherwise they wait for reset(). `onLeft` is told of
   * a live one that the list no longer has, and should update() it. */
  constructor(
    private readonly appends: boolean,
    private readonly onLeft: (session: Session) => void,
  ) {}

  /** Returns the rows, and the number of sessions that have none. */
  merge(sessions: Session[]): { shown: Session[]; waiting: number } {
    const takesNew = this.appends || this.rows.size === 0;
    for (const session of sessions) {
      if (this.rows.has(session.ID) || (takesNew && this.rows.size < MAX_ROWS)) this.rows.set(session.ID, session);
    }
    const listed = new Set(sessions.map(({ ID }) => ID));
    for (const [id, session] of this.rows) {
      if (this.listed.has(id) && !listed.has(id) && isLive(session)) this.onLeft(session);
    }
    this.listed = listed;
    return { shown: [...this.rows.values()], waiting: sessions.filter(({ ID }) => !this.rows.has(ID)).length };
  }

  update(session: Session): void {
    if (this.rows.has(session.ID)) this.rows.set(session.ID, session);
  }

  reset(): void {
    this.rows.clear();
  }
}
