// The application shell: the header, the current page, and who is signed in.
import { offerAccess } from "./access/offer";
import { AccessPage, countWaiting } from "./access/page";
import { readRights } from "./access/rights";
import { Api, base } from "./api";
import { ANONYMOUS, type Identity, deleteToken, isAccepted, remember } from "./auth";
import { type Dialog, closeDialog, problem } from "./dialog";
import { type Child, brand, button, el, field, fill, notice, offer } from "./dom";
import { FilesPage } from "./files/page";
import { confirmLink } from "./picker/link";
import { Picker } from "./picker/picker";
import { type Page, href, readRoute } from "./route";
import { SessionsPage } from "./sessions/page";
import { labelOf } from "./sessions/session";
import { explainLoss, signIn } from "./signin/page";
import { type Target, Workspace } from "./terminal/workspace";

const TOKEN_CHECK_MS = 15_000;
const NOT_DELETED = "You are signed out. Your token could not be deleted, so it lasts until it expires.";

export class App {
  private identity: Identity | undefined;
  private readonly token = () => this.identity?.secret ?? "";
  private readonly user = () => this.identity ?? ANONYMOUS;
  private readonly api = new Api(this.token, () => void this.checkToken());
  private readonly workspace = new Workspace({
    base,
    token: this.token,
    onChange: () => this.drawWorkspace(),
    onDenied: (denial) => void offerAccess(this.api, denial),
  });
  private readonly picker = new Picker(this.api, (target, command) => this.open(target, command));
  private readonly sessions = new SessionsPage(this.api, (session, mode) => {
    this.go("terminals");
    this.workspace.attach(session.Region, session.ID, mode, labelOf(session));
  });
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
  /** The link that the user was last asked about. */
  private link: { fragment: string; dialog: Dialog } | undefined;

  constructor(identity: Identity) {
    document.body.append(this.element);
    addEventListener("hashchange", () => this.navigate());
    this.region.addEventListener("change", () => {
      location.hash = href(readRoute().page, { region: this.region.value });
    });
    // A blocking query may not notice that its token has gone.
    setInterval(() => {
      void this.checkToken();
      if (!document.hidden) void this.drawRights();
    }, TOKEN_CHECK_MS);
    document.addEventListener("visibilitychange", () => void this.checkToken());
    this.enter(identity);
  }

  private enter(identity: Identity): void {
    this.identity = identity;
    remember(identity);
    // Offered even with ACLs off: another region may have them.
    fill(
      this.account,
      el("span", { title: identity.person || identity.name }, identity.name),
      button(identity.secret ? "Sign out" : "Sign in", () => void this.signOut(), "quiet"),
    );
    this.element.hidden = false;
    this.picker.focus();
    this.navigate();
    this.workspace.restore(identity.person || identity.accessorId);
    this.drawWorkspace();
  }

  /** Whoever signs in next must see nothing of what this user saw. */
  private leave(): void {
    this.identity = undefined;
    remember(undefined);
    this.watched.stop.abort();
    this.forgetRights();
    closeDialog();
    this.link = undefined;
    this.picker.clear();
    for (const part of [this.account, ...this.pages]) fill(part);
    this.element.hidden = true;
  }

  private async signOut(): Promise<void> {
    const identity = this.user();
    if (identity.secret) {
      this.workspace.closeAll();
      history.replaceState(null, "", href("tasks", { region: readRoute().region }));
    }
    this.leave();
    let note: Child;
    if (identity.isFromLogin && !(await deleteToken(identity))) note = el("p", { role: "status" }, NOT_DELETED);
    this.enter(await signIn(note));
  }

  private async checkToken(): Promise<void> {
    const { identity, link } = this;
    if (!identity?.secret || document.hidden) return;
    // An outage says nothing about the token, and the lists report it.
    if ((await isAccepted(identity).catch(() => true)) || this.identity !== identity) return;
    if (identity.person) this.workspace.suspend();
    else this.workspace.closeAll();
    if (link && !link.dialog.signal.aborted) history.replaceState(null, "", link.fragment);
    this.leave();
    this.enter(await signIn(explainLoss(identity)));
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

  private go(page: Page): void {
    const route = readRoute();
    if (route.page !== page) history.pushState(null, "", href(page, { region: route.region }));
    this.navigate();
  }

  private navigate(): void {
    if (!this.identity) return;
    const route = readRoute();
    const { page, region } = route;
    closeDialog();
    if (page === "exec") {
      // A reload or Back must not ask again.
      const fragment = location.hash;
      history.replaceState(null, "", href("tasks", { region }));
      this.navigate();
      this.link = { fragment, dialog: confirmLink(this.api, route, this.open.bind(this)) };
      return;
    }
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
