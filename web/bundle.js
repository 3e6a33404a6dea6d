// Usage: node bundle.js OUTPUT.c DEPFILE
// Bundles the page, and writes it out as the table of web/assets.h.
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { writeFileSync } from "node:fs";
import path from "node:path";
import { fileURLToPath } from "node:url";

const TYPES = {
  ".html": "text/html; charset=utf-8",
  ".js": "text/javascript; charset=utf-8",
  ".css": "text/css; charset=utf-8",
  ".svg": "image/svg+xml",
};
const web = path.dirname(fileURLToPath(import.meta.url));

async function bundle() {
  execFileSync(path.join(web, "install.sh"), { stdio: "inherit" });
  const esbuild = await import("esbuild");
  return esbuild.build({
    absWorkingDir: web,
    entryPoints: [
      { in: "src/main.ts", out: "main" },
      { in: "index.html", out: "index" },
    ],
    loader: { ".html": "copy", ".svg": "file" },
    bundle: true,
    splitting: true,
    minify: true,
    format: "esm",
    target: "es2022",
    outdir: "ui",
    write: false,
    metafile: true,
  });
}

function literal(bytes) {
  // "?" could start a trigraph.
  const escape = (c) => `\\${c.charCodeAt(0).toString(8).padStart(3, "0")}`;
  const text = Buffer.from(bytes).toString("latin1");
  return `"${text.replace(/[^ -~]|["\\?]/g, escape)}"`;
}

function row({ path: file, contents }) {
  const name = path.basename(file);
  const type = TYPES[path.extname(name)];
  if (!type) throw new Error(`${name}: bundle.js has no content type for it`);
  const etag = `"${createHash("sha256").update(contents).digest("hex").slice(0, 32)}"`;
  const texts = [name, type, etag].map(literal).join(", ");
  return `    {${texts}, ${contents.length},\n     ${literal(contents)}},\n`;
}

const [output, depfile] = process.argv.slice(2);
const { outputFiles, metafile } = await bundle();
writeFileSync(
  output,
  `#include "web/assets.h"

const struct web_asset web_assets[] = {
${outputFiles.map(row).join("")}    {0},
};
`,
);
const sources = Object.keys(metafile.inputs).filter((file) => !file.includes("node_modules/"));
const escaped = sources.map((file) => path.join(web, file).replaceAll(" ", "\\ "));
writeFileSync(depfile, `${output}: ${escaped.join(" ")}\n`);
