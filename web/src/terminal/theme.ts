// The terminal's colours, which follow the page's.
import type { ITerminalOptions, ITheme } from "@xterm/xterm";

const DARK: ITheme = {
  selectionBackground: "#5b8def66",
  black: "#2a2f3a",
  red: "#f2777a",
  green: "#7ccf8a",
  yellow: "#e6c36a",
  blue: "#74a7f7",
  magenta: "#c99af0",
  cyan: "#62ccd6",
  white: "#c9ced8",
  brightBlack: "#7a8394",
  brightRed: "#ff9a9c",
  brightGreen: "#9fe6ab",
  brightYellow: "#f7db93",
  brightBlue: "#9dc2ff",
  brightMagenta: "#dfbbff",
  brightCyan: "#8fe4ec",
  brightWhite: "#ffffff",
};

const LIGHT: ITheme = {
  selectionBackground: "#2f6fe040",
  black: "#1f242e",
  red: "#bf2a35",
  green: "#1c7535",
  yellow: "#845d00",
  blue: "#1d5bc7",
  magenta: "#8a3bbd",
  cyan: "#0e7280",
  white: "#c4c9d2",
  brightBlack: "#5f6877",
  brightRed: "#d63a45",
  brightGreen: "#238a41",
  brightYellow: "#9c6f00",
  brightBlue: "#2f6fe0",
  brightMagenta: "#a04fd6",
  brightCyan: "#128696",
  brightWhite: "#ffffff",
};

/** The colour options of a terminal that lies on an element with this computed style. */
export function colorsOn({ backgroundColor, color }: CSSStyleDeclaration): ITerminalOptions {
  const isDark = Number(/\d+, (\d+)/.exec(backgroundColor)?.[1] ?? 0) < 128;
  return {
    // Most programs pick their colours for a dark background.
    minimumContrastRatio: isDark ? 1 : 4.5,
    theme: {
      ...(isDark ? DARK : LIGHT),
      background: backgroundColor,
      foreground: color,
      cursor: color,
      cursorAccent: backgroundColor,
    },
  };
}

/** Calls back when the system changes between light and dark. */
export function watchTheme(onChange: () => void, signal?: AbortSignal): void {
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", onChange, { signal });
}
