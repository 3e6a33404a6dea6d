// Run from the top folder, so that it covers tests/browser too: ./dev lint does.
import js from "@eslint/js";
import globals from "globals";
import { fileURLToPath } from "node:url";
import typescript from "typescript-eslint";

const forbidImports = (folder, regex, message) => ({
  files: [`web/src/${folder}/**/*.ts`],
  rules: { "no-restricted-imports": ["error", { patterns: [{ regex, message }] }] },
});

export default [
  js.configs.recommended,
  { rules: { eqeqeq: "error", "prefer-const": "error" } },
  { files: ["**/*.{js,mjs}"], languageOptions: { globals: globals.node } },
  // They hand functions to the page.
  { files: ["tests/browser/**"], languageOptions: { globals: globals.browser } },
  ...typescript.configs.recommendedTypeChecked.map((each) => ({ ...each, files: ["**/*.ts"] })),
  {
    files: ["**/*.ts"],
    languageOptions: {
      parserOptions: {
        projectService: true,
        tsconfigRootDir: fileURLToPath(new URL(".", import.meta.url)),
      },
    },
    rules: {
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
          property,
          message: "Names and output must stay text.",
        })),
      ],
    },
  },
  forbidImports("protocol", "^\\.\\./", "protocol/ uses nothing else of the page."),
  forbidImports("terminal", "^\\.\\./(?!protocol/|dom$|tab-storage$)", "terminal/ uses only protocol/, dom and tab-storage."),
];
