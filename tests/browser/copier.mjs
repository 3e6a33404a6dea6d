// A terminal's bar for uploads and downloads.

export const button = ({ page }, name) => page.getByRole("button", { name, exact: true });
export const tells = ({ page }, text) => page.locator(".term-copier", { hasText: text }).waitFor();

export async function askFor(terminal, path) {
  await button(terminal, "Download").click();
  await terminal.page.getByLabel("Path to download").fill(path);
  await terminal.page.keyboard.press("Enter");
}
