// Builds the page. Strings only ever become text nodes or attribute values, never markup.
export type Child = Node | string | false | undefined;
type Attributes = Record<string, string | boolean>;

function present(children: Child[]): (Node | string)[] {
  return children.filter((child) => child !== false && child !== undefined);
}

export function el<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  attributes: Attributes = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

export function fill(parent: Element, ...children: Child[]): void {
  parent.replaceChildren(...present(children));
}

/** Returns a function that runs a redraw, or holds the latest back while `area` is being clicked:
 * an element that is replaced between press and release gets no click. */
export function betweenClicks(area: HTMLElement): (redraw: () => void) => void {
  let isPressed = false;
  let held: (() => void) | undefined;
  const run = (redraw: (() => void) | undefined) => {
    held = isPressed ? redraw : undefined;
    if (!isPressed) redraw?.();
  };
  area.addEventListener("pointerdown", () => {
    isPressed = true;
    const press = new AbortController();
    const release = () => {
      press.abort();
      isPressed = false;
      setTimeout(() => run(held)); // The click comes after the release.
    };
    for (const type of ["pointerup", "pointercancel", "contextmenu"]) {
      addEventListener(type, release, { capture: true, signal: press.signal });
    }
  });
  return run;
}

export function button(label: string, onClick: () => void, kind = ""): HTMLButtonElement {
  const element = el("button", { type: "button", class: `button ${kind}` }, label);
  element.addEventListener("click", onClick);
  return element;
}

export function linkButton(label: string, href: string): HTMLElement {
  return el("a", { class: "button", href }, label);
}

/** The browser's own submission, which would leave the page, never happens. */
export function onSubmit(form: HTMLFormElement, act: () => void): void {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    act();
  });
}

export function field(label: string, control: HTMLElement): HTMLElement {
  return el("label", { class: "field" }, el("span", {}, label), control);
}

/** An input for names and commands, which the browser must not correct or send to be spelled. */
export function input(attributes: Attributes): HTMLInputElement {
  const literal = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  return el("input", { ...literal, ...attributes });
}

/** Fills a select with `names`, after `all` if given. The chosen value stays listed even if `names`
 * lacks it. */
export function offer(select: HTMLSelectElement, names: string[], chosen: string, all = ""): void {
  const values = [...new Set([...(all ? [""] : []), ...names, chosen])];
  // Replacing the options would close a menu that is open.
  if (values.length !== select.length || values.some((v, i) => v !== select.options[i]?.value)) {
    fill(select, ...values.map((value) => el("option", { value }, value || all)));
  }
  select.value = chosen;
}

/** An empty or failed state: what is the matter, and what to do next. */
export function notice(title: string, advice: string, ...actions: Child[]): HTMLElement {
  return el("div", { class: "notice" }, el("h2", {}, title), el("p", {}, advice), ...actions);
}

export function facts(rows: Record<string, Child>): HTMLElement {
  const pairs = Object.entries(rows).map(([name, is]) => [el("dt", {}, name), el("dd", {}, is)]);
  return el("dl", { class: "facts" }, ...pairs.flat());
}

export function table(columns: string[], rows: Child[][], kind = ""): HTMLElement {
  const head = el("tr", {}, ...columns.map((name) => el("th", { scope: "col" }, name)));
  const body = rows.map((cells) => el("tr", {}, ...cells.map((cell) => el("td", {}, cell))));
  return el("table", { class: kind }, el("thead", {}, head), el("tbody", {}, ...body));
}

/** A table cell's content, with a line of small print for each detail that there is. */
export function detailed(main: Child, ...details: Child[]): HTMLElement {
  return el("div", {}, main, ...details.filter(Boolean).map((each) => el("small", {}, each)));
}

export function badge(text: string, tone: string): HTMLElement {
  return el("span", { class: "state" }, el("span", { class: `dot ${tone}` }), text);
}

export function brand(): HTMLElement {
  const mark = el("span", { class: "brand-mark", "aria-hidden": "true" }, ">_");
  return el("span", { class: "brand" }, mark, el("span", { class: "brand-name" }, "orch"));
}

/** Hands `content` to the browser as a download. */
export function saveAs(name: string, content: Blob): void {
  const url = URL.createObjectURL(content);
  el("a", { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

export function shortId(id: string): string {
  return id.slice(0, 8);
}

export function showSize(bytes: number): string {
  if (bytes < 1024) return bytes === 1 ? "1 byte" : `${bytes} bytes`;
  const power = Math.floor(Math.log2(bytes) / 10);
  return `${(bytes / 1024 ** power).toFixed(1)} ${"KMGTPE".charAt(power - 1)}iB`;
}
