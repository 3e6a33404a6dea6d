// The application shell: the header and the current page. It serves one user, and is thrown away
// with all its parts when they leave, so that the next finds nothing of theirs.
import { offerAccess } from "./access/offer";
import { AccessPage, countWaiting } from "./access/page";
import { readRights } from "./access/rights";
import { Api, base } from "./api";
import { ACLS_OFF, type Identity, deleteToken, isAccepted, remember } from "./auth";
import { closeDialog, problem } from "./dialog";
import { type Child, brand, button, el, field, fill, notice, offer } from "./dom";
import { FilesPage } from "./files/page";
import { confirmLink } from "./picker/link";
import { Picker } from "./picker/picker";
import type { Mode } from "./protocol/frames";
import { type Page, type Route, href, readRoute } from "./route";
import { SessionsPage } from "./sessions/page";
import { type Session, ownerOf } from "./sessions/session";
import { explainLoss } from "./signin/page";
import { copyOf, taskName } from "./task-name";
import { type Target, Workspace } from "./terminal/workspace";
import { beginVisit, endVisit, markAddress } from "./visit";

const TOKEN_CHECK_MS = 15_000;
const NOT_DELETED = "You are signed out. Your token could not be deleted, so it lasts until it expires.";

export class App {
  private readonly left = new AbortController();
  private readonly token = () => this.identity.secret;
  private readonly user = () => this.identity;
  private readonly api = new Api(this.token, () => void this.checkToken(), this.left.signal);
  private readonly workspace = new Workspace({
    base,
    token: this.token,
    onChange: () => this.drawWorkspace(),
    onDenied: (denial) => void offerAccess(this.api, denial),
    signal: this.left.signal,
  });
  private readonly picker = new Picker(this.api, (target, command) => this.open(target, command));
  private readonly sessions = new SessionsPage(this.api, (session, mode) => this.attach(session, mode));
  private readonly access = new AccessPage(this.api, this.user, (namespace, job) => {
    this.go("tasks");
    this.picker.narrowTo(namespace, job);
  });
  private readonly files = new FilesPage(this.api);
  private readonly tally = el("span", { class: "tally", title: "Waiting for your answer" });
  private readonly links = {
    tasks: el("a", {}, "Tasks"),
    terminals: el("a", { class: "narrow-only" }, "Terminals"),
    files: el("a", {}, "Files"),
    sessions: el("a", {}, "Sessions"),
    history: el("a", {}, "History"),
    access: el("a", {}, "Access", " ", this.tally),
  };
  private readonly region = el("select", { class: "input" });
  private readonly account = el("div", { class: "account" });
  private readonly banner = el("div", { class: "banner" });
  private readonly pages = [this.files.element, this.sessions.element, this.access.element];
  private readonly welcome = notice(
    "Open a shell",
    "Click a task, or search for it and press Enter. Each shell gets a tab here.",
  );
  private readonly stage = el("div", { class: "stage" }, this.welcome, this.workspace.element);
  private readonly element = el(
    "div",
    { class: "app" },
    el(
      "header",
      { class: "top" },
      brand(),
      el("nav", { "aria-label": "Pages" }, ...Object.values(this.links)),
      field("Region", this.region),
      this.account,
    ),
    this.banner,
    el("main", {}, this.picker.element, this.stage, ...this.pages),
  );
  private regions: string[] = [];
  /** The page's list. */
  private watched = { key: "", stop: new AbortController() };
  /** The region whose rights are shown, and the count of its requests while the user may approve. */
  private judged: { region: string; counting?: AbortController } | undefined;
  private unopenedLink: string | undefined;

  /** `onLeave` gets what the sign-in page is to say. */
  constructor(
    private readonly identity: Identity,
    private readonly onLeave: (reason: Child) => void,
  ) {
    const { signal } = this.left;
    const user = identity.person || identity.accessorId;
    remember(identity);
    beginVisit(user);
    addEventListener("hashchange", () => this.navigate(), { signal });
    this.region.addEventListener("change", () => {
      location.hash = href(readRoute().page, { region: this.region.value });
    });
    // A blocking query may not notice that its token has gone.
    const checker = setInterval(() => {
      void this.checkToken();
      if (!document.hidden) void this.drawRights();
    }, TOKEN_CHECK_MS);
    signal.addEventListener("abort", () => clearInterval(checker));
    document.addEventListener("visibilitychange", () => void this.checkToken(), { signal });
    // "Sign in" is offered even with ACLs off: another region may have them.
    const change = identity.secret
      ? button("Sign out", () => void this.signOut(), "quiet")
      : button("Sign in", () => void this.signOut(this.unopenedLink ?? location.hash), "quiet");
    fill(this.account, el("span", { title: identity.person || identity.name }, identity.name), change);
    document.body.append(this.element);
    this.picker.focus();
    this.navigate();
    this.workspace.restore(user);
    this.drawWorkspace();
  }

  private leave(): void {
    this.left.abort();
    remember(undefined);
    this.watched.stop.abort();
    this.forgetRights();
    closeDialog();
    this.element.remove();
  }

  /** `next` is the address that the next user comes to. */
  private async signOut(next = href("tasks", { region: readRoute().region })): Promise<void> {
    // With ACLs off the terminals are everybody's.
    if (this.identity === ACLS_OFF) this.workspace.suspend();
    else this.workspace.closeAll();
    this.leave();
    endVisit();
    history.replaceState(null, "", next || location.pathname);
    const lastsOn = this.identity.isFromLogin && !(await deleteToken(this.identity));
    this.onLeave(lastsOn && el("p", { role: "status" }, NOT_DELETED));
  }

  private async checkToken(): Promise<void> {
    const { identity } = this;
    if (!identity.secret || document.hidden) return;
    // An outage says nothing about the token, and the lists report it.
    if ((await isAccepted(identity).catch(() => true)) || this.left.signal.aborted) return;
    if (identity.person) this.workspace.suspend();
    else this.workspace.closeAll();
    // A link that is not answered yet is for whoever signs in.
    if (readRoute().page === "exec") history.replaceState(null, "");
    this.leave();
    this.onLeave(explainLoss(identity));
  }

  private forgetRights(): void {
    this.judged?.counting?.abort();
    this.judged = undefined;
    fill(this.banner);
  }

  private async drawRights(): Promise<void> {
    const { judged } = this;
    const rights = judged && (await readRights(this.api, judged.region).catch(() => undefined));
    if (!judged || !rights || judged !== this.judged) return;
    const fault = rights.PolicyFault && `Your policies grant no rights of orch's: ${rights.PolicyFault}`;
    // An alert that is drawn again is read out again.
    if (fault !== this.banner.textContent) fill(this.banner, fault !== "" && problem(fault));
    if (!rights.May.Approve || judged.counting) return;
    judged.counting = new AbortController();
    countWaiting(this.api, judged.region, judged.counting.signal, this.tally);
  }

  private open(target: Target, command: string[]): void {
    this.go("terminals");
    this.workspace.open(target, command);
  }

  private attach(session: Session, mode: Mode): void {
    const owner = mode === "own" ? "" : `${ownerOf(session)}'s`;
    const caption = { label: taskName(session.JobID, session.Task), detail: copyOf(session), owner };
    this.go("terminals");
    this.workspace.attach(session.Region, session.ID, mode, caption);
  }

  /** The address stays the link's until the user answers, so that it outlasts a sign-in. */
  private proposeLink(route: Route): void {
    const link = (this.unopenedLink = location.hash);
    const dialog = confirmLink(this.api, route, {
      hasToken: !!this.identity.secret,
      onChangeUser: () => void this.signOut(link),
      onRun: (target, command) => {
        this.unopenedLink = undefined;
        this.open(target, command);
      },
    });
    dialog.signal.addEventListener("abort", () => {
      if (this.left.signal.aborted || location.hash !== link) return;
      history.replaceState(history.state, "", href("tasks", { region: route.region }));
    });
  }

  private go(page: Page): void {
    const route = readRoute();
    if (route.page !== page) history.pushState(null, "", href(page, { region: route.region }));
    this.navigate();
  }

  private navigate(): void {
    markAddress();
    closeDialog();
    const route = readRoute();
    const { region } = route;
    const page = route.page === "exec" ? "tasks" : route.page;
    if (route.page === "exec") this.proposeLink(route);
    const isList = page === "sessions" || page === "history";
    const isFiles = page === "files";
    const isAccess = page === "access";
    const isTasks = !isList && !isFiles && !isAccess;
    this.element.dataset.page = page;
    this.picker.element.hidden = this.stage.hidden = !isTasks;
    this.access.element.hidden = !isAccess;
    this.links.access.hidden = !this.identity.secret;
    this.files.element.hidden = !isFiles;
    this.sessions.element.hidden = !isList;
    for (const name of ["tasks", "terminals", "files", "sessions", "history", "access"] as const) {
      this.links[name].href = href(name, { region });
      this.links[name].ariaCurrent = name === page ? "page" : null;
    }
    document.title = `${this.links[page].firstChild?.textContent} · orch`;
    if (this.judged?.region !== region) {
      this.forgetRights();
      this.judged = { region };
      void this.drawRights();
    }

    const key = isTasks ? `tasks ${region}` : location.hash;
    if (key === this.watched.key && !this.watched.stop.signal.aborted) return;
    this.watched.stop.abort();
    this.watched = { key, stop: new AbortController() };
    if (isList) this.sessions.follow(route, this.watched.stop.signal);
    else if (isFiles) this.files.show(route, this.watched.stop.signal);
    else if (isAccess) this.access.follow(route, this.watched.stop.signal);
    else this.picker.follow(region, this.watched.stop.signal);
    void this.drawRegions();
  }

  private async drawRegions(): Promise<void> {
    const draw = () => {
      const { region } = readRoute();
      const only = this.regions.length === 1 ? this.regions[0] : undefined;
      if (only) offer(this.region, [only], region || only);
      else offer(this.region, this.regions, region, "This server's");
    };
    draw();
    this.regions = await this.api.get<string[]>("regions").catch(() => this.regions);
    draw();
  }

  private drawWorkspace(): void {
    const { count } = this.workspace;
    this.welcome.hidden = count > 0;
    this.workspace.element.hidden = count === 0;
    if (count === 0 && document.activeElement === document.body) this.picker.focus();
  }
}
