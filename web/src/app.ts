// The application shell: the header, the current page, and who is signed in.
import { Api, base } from "./api";
import { type Identity, identify, remember } from "./auth";
import { closeDialog } from "./dialog";
import { brand, button, el, field, fill, notice, offer } from "./dom";
import { FilesPage } from "./files/page";
import { confirmLink } from "./picker/link";
import { Picker } from "./picker/picker";
import { type Page, href, readRoute } from "./route";
import { SessionsPage } from "./sessions/page";
import { labelOf } from "./sessions/session";
import { signIn } from "./signin";
import { type Target, Workspace } from "./terminal/workspace";

const TOKEN_CHECK_MS = 15_000;
export const TOKEN_LOST = "Your token has expired or was deleted. Sign in with another.";

export class App {
  private identity: Identity | undefined;
  private readonly token = () => this.identity?.secret ?? "";
  private readonly api = new Api(this.token, () => void this.checkToken());
  private readonly workspace = new Workspace({
    base,
    token: this.token,
    onChange: () => this.drawWorkspace(),
  });
  private readonly picker = new Picker(this.api, (target, command) => this.open(target, command));
  private readonly sessions = new SessionsPage(
    this.api,
    () => this.identity?.accessorId ?? "",
    (session, mode) => {
      this.go("terminals");
      this.workspace.attach(session.Region, session.ID, mode, labelOf(session));
    },
  );
  private readonly files = new FilesPage(this.api);
  private readonly links = {
    tasks: el("a", {}, "Tasks"),
    terminals: el("a", { class: "narrow-only" }, "Terminals"),
    files: el("a", {}, "Files"),
    sessions: el("a", {}, "Sessions"),
    history: el("a", {}, "History"),
  };
  private readonly region = el("select", { class: "input" });
  private readonly account = el("div", { class: "account" });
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
    el("main", {}, this.picker.element, this.stage, this.files.element, this.sessions.element),
  );
  private regions: string[] = [];
  /** The one list that is being watched. */
  private watched = { key: "", stop: new AbortController() };

  constructor(identity: Identity) {
    document.body.append(this.element);
    addEventListener("hashchange", () => this.navigate());
    this.region.addEventListener("change", () => {
      location.hash = href(readRoute().page, { region: this.region.value });
    });
    // A blocking query may not notice that its token has gone.
    setInterval(() => void this.checkToken(), TOKEN_CHECK_MS);
    this.enter(identity);
    this.workspace.restore();
    this.drawWorkspace();
  }

  private enter(identity: Identity): void {
    this.identity = identity;
    remember(identity);
    // Offered even with ACLs off: another region may have them.
    fill(
      this.account,
      el("span", {}, identity.name),
      button(identity.secret ? "Sign out" : "Sign in", () => void this.leave(""), "quiet"),
    );
    this.element.hidden = false;
    this.picker.reset();
    this.picker.focus();
    this.navigate();
  }

  private async leave(reason: string): Promise<void> {
    // Whoever signs in next must not see what a token's terminals showed.
    if (this.identity?.secret) this.workspace.closeAll();
    this.identity = undefined;
    remember(undefined);
    this.watched.stop.abort();
    closeDialog();
    fill(this.files.element);
    this.element.hidden = true;
    this.enter(await signIn(reason));
  }

  private async checkToken(): Promise<void> {
    const { identity } = this;
    if (!identity?.secret || document.hidden) return;
    // An outage says nothing about the token, and the lists report it.
    const still = await identify(identity.secret, identity.region).catch(() => identity);
    if (!still && this.identity === identity) await this.leave(TOKEN_LOST);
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
      history.replaceState(null, "", href("tasks", { region }));
      this.navigate();
      void confirmLink(this.api, route, (target, command) => this.open(target, command));
      return;
    }
    const isList = page === "sessions" || page === "history";
    const isFiles = page === "files";
    this.element.dataset.page = page;
    this.picker.element.hidden = this.stage.hidden = isList || isFiles;
    this.files.element.hidden = !isFiles;
    this.sessions.element.hidden = !isList;
    for (const name of ["tasks", "terminals", "files", "sessions", "history"] as const) {
      this.links[name].href = href(name, { region });
      this.links[name].ariaCurrent = name === page ? "page" : null;
    }
    document.title = `${this.links[page].text} · orch`;

    const key = isList || isFiles ? location.hash : `tasks ${region}`;
    if (key === this.watched.key && !this.watched.stop.signal.aborted) return;
    this.watched.stop.abort();
    this.watched = { key, stop: new AbortController() };
    if (isList) this.sessions.follow(route, this.watched.stop.signal);
    else if (isFiles) this.files.show(route, this.watched.stop.signal);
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
