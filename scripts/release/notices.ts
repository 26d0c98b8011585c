// The licences of what is linked in, each read from the package that it came in. The list follows the symbols of
// unstripped builds: scriptc also vendors Mbed TLS and curl's headers, but neither program uses them.
import { existsSync, globSync, readFileSync, realpathSync } from "node:fs";
import { dirname, join } from "node:path";
import { CHECKOUT } from "../lib/paths.ts";
import { toolPath } from "../tools/index.ts";
import type { Architecture } from "./binaries.ts";
import { glibcSourceName, OWN_SOURCE } from "./sources.ts";

interface Notice {
  readonly title: string;
  readonly text: string;
}

const BOTH = "in flannel and flannelette";
const TOOL = "in flannelette";

const read = (...path: string[]): string => readFileSync(join(...path), "utf8");
const fromRuntime = (file: string): string => read(CHECKOUT, "node_modules/@scriptc/runtime", file);

/** For code whose licence stands only in its own source. */
function commentWith(phrase: string, file: string): string {
  const comment = fromRuntime(file)
    .match(/\/\*.*?\*\//gs)
    ?.find((text) => text.includes(phrase));
  if (comment === undefined) throw new Error(`scriptc's ${file} no longer has a comment with "${phrase}"`);
  return comment;
}

function everywhere(): Notice[] {
  return [
    { title: `scriptc's runtime, ${BOTH}`, text: fromRuntime("LICENSE") },
    { title: `Ryu, by Ulf Adams, ${BOTH}`, text: fromRuntime("vendor/ryu/LICENSE-Boost") },
    {
      title: `QuickJS-ng: the engine ${TOOL}, and its Unicode routines in flannel`,
      text: fromRuntime("vendor/quickjs-ng/LICENSE"),
    },
    { title: `Unicode's data, ${BOTH}`, text: commentWith("UNICODE LICENSE", "vendor/quickjs-ng/libunicode-table.h") },
    { title: `zlib, ${TOOL}`, text: fromRuntime("vendor/zlib/LICENSE") },
    { title: `commander, ${TOOL}`, text: read(CHECKOUT, "node_modules/commander/LICENSE") },
  ];
}

function withGlibc(version: string): Notice[] {
  const statement = `Both programs are statically linked with the GNU C Library, Debian's version ${version}. The library
and its use are covered by the GNU Lesser General Public License, version 2.1 or later, which follows.

You may change the library, link the programs with your version, and reverse engineer them to debug such changes.
The release that these files belong to holds what that takes:

  source/${glibcSourceName(version)}: the library's source, with Debian's patches
  source/${OWN_SOURCE}: the programs' source

"npm run build" in the latter links with the C library that gcc finds; scripts/build/link-static.sh is the command.
Whoever passes these programs on, in an image too, must offer both archives with them.

The programs also hold parts of libgcc, under the GCC Runtime Library Exception, which sets no terms for them.
`;
  const texts = [read("/usr/share/common-licenses/LGPL-2.1"), read("/usr/share/doc/libc6-dev/copyright")];
  return [{ title: `The GNU C Library, ${BOTH}`, text: [statement, ...texts].join("\n") }];
}

/** Zig's own download has its licence beside the program. conda leaves it in the package's directory in its cache. */
function zigLicence(home: string): string {
  const packages = globSync("conda-meta/zig*.json", { cwd: home })
    .sort()
    .map((record) => (JSON.parse(read(home, record)) as { extracted_package_dir: string }).extracted_package_dir);
  const candidates = [join(home, "LICENSE"), ...packages.map((dir) => join(dir, "info/licenses/zig-source/LICENSE"))];
  const found = candidates.find((path) => existsSync(path));
  if (found === undefined)
    throw new Error(`cannot find the licence of the zig in ${home}: remove it, and run this again`);
  return read(found);
}

function withMusl(): Notice[] {
  const home = dirname(realpathSync(toolPath("zig"))).replace(/\/bin$/, "");
  const library = existsSync(join(home, "lib/zig")) ? "lib/zig" : "lib";
  return [
    { title: `musl, ${BOTH}`, text: read(home, library, "libc/musl/COPYRIGHT") },
    { title: `Zig's compiler runtime, ${BOTH}`, text: zigLicence(home) },
    { title: `libucontext, ${TOOL}`, text: commentWith("Ariadne Conill", "src/scr_musl.c") },
  ];
}

export function thirdPartyNotices(architecture: Architecture, glibcVersion: string): string {
  const notices = [...(architecture === "amd64" ? withGlibc(glibcVersion) : withMusl()), ...everywhere()];
  const rule = "=".repeat(100);
  return [
    `flannelette is under the Apache License 2.0: see LICENSE. Its ${architecture} programs also hold the work of others:\n`,
    ...notices.map(({ title }) => `  - ${title}`),
    ...notices.map(({ title, text }) => `\n${rule}\n${title}\n${rule}\n\n${text.trimEnd()}`),
    "",
  ].join("\n");
}
