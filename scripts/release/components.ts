// The work of others that is in the programs and the image, for the notices and the SBOM. Versions and licence texts are
// read from the packages that it came in. The list follows the symbols of unstripped builds: scriptc also vendors curl's
// headers, but no program uses them.
import { existsSync, globSync, readFileSync, realpathSync } from "node:fs";
import { dirname, join } from "node:path";
import { holdsGlibc } from "../build/plugin.ts";
import { CHECKOUT } from "../lib/paths.ts";
import { dlmalloc, musl as debianMusl, MUSL_VERSION, WASI_LIBC_VERSION } from "../tools/catalogue.ts";
import { toolPath } from "../tools/index.ts";
import { toolHome } from "../tools/paths.ts";
import { run } from "../tools/run.ts";
import { type Architecture, binaryPath, type Program, PROGRAMS } from "./binaries.ts";
import { IPTABLES_LICENCES, iptablesPackages } from "./iptables.ts";
import { OWN_SOURCE, sourceArchiveName } from "./sources.ts";

/** Stands for what the image has besides the programs. */
export const IMAGE = "the image";

export type Holder = Program | typeof IMAGE;

export interface Component {
  readonly name: string;
  /** A release, or a commit. */
  readonly version: string;
  readonly description: string;
  /** Its package URL, by which scanners look up advisories. */
  readonly purl: string;
  /** An SPDX expression. */
  readonly licence: string;
  /** What has to be passed on with it. */
  readonly notice: string;
  readonly holders: readonly Holder[];
}

const PLUGIN: readonly Program[] = ["flannel"];
const TOOL: readonly Program[] = ["flannelette"];
/** These programs embed a JavaScript engine, and talk to Kubernetes. */
const WITH_ENGINE: readonly Program[] = ["flanneld", ...TOOL];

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

type Identity = Pick<Component, "name" | "version" | "purl">;

/** From scriptc's list of what it vendors. */
function vendored(name: string): Identity {
  const section = fromRuntime("vendor/README.md")
    .split(/^## /m)
    .find((text) => text.startsWith(name));
  const field = (label: string): string | undefined => new RegExp(`^- ${label}: (\\S+)`, "m").exec(section ?? "")?.[1];
  const repository = field("Project")?.replace("https://github.com/", "");
  const release = field("Version")?.replace(new RegExp(`^(v|${name}-)`), "");
  const version = release ?? field("Commit");
  if (repository === undefined || version === undefined) throw new Error(`scriptc no longer says which ${name} it has`);
  const tagOrCommit = release === undefined ? version : `v${release}`;
  return { name, version, purl: `pkg:github/${repository}@${tagOrCommit}` };
}

function npmPackage(name: string, description: string, holders: readonly Program[]): Component {
  const directory = join(CHECKOUT, "node_modules", name);
  const { version, license } = JSON.parse(read(directory, "package.json")) as { version: string; license: string };
  const purl = `pkg:npm/${name.replace("@", "%40")}@${version}`;
  const notice = read(directory, existsSync(join(directory, "LICENSE")) ? "LICENSE" : "LICENSE.md");
  return { name, version, description, purl, licence: license, notice, holders };
}

function everywhere(): Component[] {
  const quickjs = vendored("quickjs-ng");
  return [
    npmPackage("@scriptc/runtime", "scriptc's runtime", PROGRAMS),
    {
      ...vendored("ryu"),
      description: "Ryu, by Ulf Adams",
      licence: "BSL-1.0",
      notice: fromRuntime("vendor/ryu/LICENSE-Boost"),
      holders: PROGRAMS,
    },
    {
      ...quickjs,
      description: "QuickJS-ng, of which flannel has only the Unicode routines",
      licence: "MIT",
      notice: fromRuntime("vendor/quickjs-ng/LICENSE"),
      holders: PROGRAMS,
    },
    {
      name: "libunicode-table",
      version: quickjs.version,
      description: "Unicode's data, as QuickJS-ng has it",
      purl: `${quickjs.purl}#libunicode-table.h`,
      licence: "Unicode-3.0",
      notice: commentWith("UNICODE LICENSE", "vendor/quickjs-ng/libunicode-table.h"),
      holders: PROGRAMS,
    },
    {
      ...vendored("zlib"),
      description: "zlib",
      licence: "Zlib",
      notice: fromRuntime("vendor/zlib/LICENSE"),
      holders: WITH_ENGINE,
    },
    {
      ...vendored("mbedtls"),
      description: "Mbed TLS",
      licence: "Apache-2.0",
      notice: `Copyright The Mbed TLS Contributors\n\n${fromRuntime("vendor/mbedtls/LICENSE")}`,
      holders: WITH_ENGINE,
    },
    {
      name: "dlmalloc",
      version: "2.8.6",
      description: "Doug Lea's malloc",
      purl: `${debianSource("wasi-libc", WASI_LIBC_VERSION).purl}#dlmalloc/src/malloc.c`,
      licence: "CC0-1.0",
      notice: read(toolHome(dlmalloc.name), "malloc.c").split("\n\n")[0]?.replace("/*\n", "") ?? "",
      holders: PLUGIN,
    },
    npmPackage("yaml", "yaml", WITH_ENGINE),
    ...["commander", "jsonc-parser"].map((name) => npmPackage(name, name, TOOL)),
  ];
}

function debianSource(name: string, version: string): Identity {
  return { name, version, purl: `pkg:deb/debian/${name}@${encodeURIComponent(version)}?arch=source` };
}

function linkedLibgcc(): Identity {
  const archive = realpathSync(run("gcc", ["-print-libgcc-file-name"]).trim());
  const owner = run("dpkg-query", ["--search", archive]).split(": ")[0];
  const source = (field: string): string =>
    run("dpkg-query", ["--show", `--showformat=\${source:${field}}`, owner ?? ""]);
  return debianSource(source("Package"), source("Version"));
}

function withGlibc(version: string): Component[] {
  const statement = `flanneld and flannelette are statically linked with the GNU C Library, Debian's version ${version}.
The library and its use are covered by the GNU Lesser General Public License, version 2.1 or later, which follows.

You may change the library, link the programs with your version, and reverse engineer them to debug such changes.
The release that these files belong to holds what that takes:

  source/${sourceArchiveName("glibc", version)}: the library's source, with Debian's patches
  source/${OWN_SOURCE}: the programs' source

"npm run build" in the latter links with the C library that gcc finds; scripts/build/link-static.sh is the command.
Whoever passes these programs on, in an image too, must offer both archives with them.
`;
  const texts = [read("/usr/share/common-licenses/LGPL-2.1"), read("/usr/share/doc/libc6-dev/copyright")];
  return [
    {
      ...debianSource("glibc", version),
      description: "The GNU C Library",
      licence: "LGPL-2.1-or-later",
      notice: [statement, ...texts].join("\n"),
      holders: WITH_ENGINE,
    },
    {
      ...linkedLibgcc(),
      description: "Parts of libgcc",
      licence: "GPL-3.0-or-later WITH GCC-exception-3.1",
      notice: "They are under the GCC Runtime Library Exception, which sets no terms for these programs.",
      holders: WITH_ENGINE,
    },
  ];
}

function muslOfPlugin(): Component {
  if (holdsGlibc(binaryPath("amd64", "flannel"))) {
    throw new Error("dist/flannel was built without musl, which could not be fetched: remove it, and build again");
  }
  return {
    ...debianSource("musl", MUSL_VERSION),
    description: "musl",
    licence: "MIT",
    notice: read(toolHome(debianMusl.name), "usr/share/doc/musl-dev/copyright"),
    holders: PLUGIN,
  };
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

function withMusl(): Component[] {
  const home = dirname(realpathSync(toolPath("zig"))).replace(/\/bin$/, "");
  const musl = join(home, existsSync(join(home, "lib/zig")) ? "lib/zig" : "lib", "libc/musl");
  const muslVersion = /"(.+)"/.exec(read(musl, "src/internal/version.h"))?.[1];
  if (muslVersion === undefined) throw new Error(`cannot tell the version of the musl in ${musl}`);
  const zigVersion = run(toolPath("zig"), ["version"]).trim();
  return [
    {
      name: "musl",
      version: muslVersion,
      description: "musl",
      purl: `pkg:generic/musl@${muslVersion}`,
      licence: "MIT",
      notice: read(musl, "COPYRIGHT"),
      holders: PROGRAMS,
    },
    {
      name: "zig",
      version: zigVersion,
      description: "Zig's compiler runtime",
      purl: `pkg:github/ziglang/zig@${zigVersion}`,
      licence: "MIT",
      notice: zigLicence(home),
      holders: PROGRAMS,
    },
    {
      ...vendored("libucontext"),
      description: "libucontext",
      licence: "ISC",
      notice: commentWith("Ariadne Conill", "src/scr_musl.c"),
      holders: WITH_ENGINE,
    },
  ];
}

/** Debian's copyright files leave the text of the GPL and the LGPL to /usr/share/common-licenses. */
function inImage(architecture: Architecture): Component[] {
  return iptablesPackages(architecture).map(({ name, version, source, sourceVersion, root }) => {
    const licence = IPTABLES_LICENCES[name] ?? "";
    const statement = `The image has files of Debian's package ${name}, unchanged. Their source is
source/${sourceArchiveName(source, sourceVersion)} in the release. Whoever passes the image on must offer it too.
`;
    const terms = read("/usr/share/common-licenses", licence.startsWith("LGPL") ? "LGPL-2.1" : "GPL-2");
    return {
      name,
      version,
      description: `Debian's ${name}`,
      purl: `pkg:deb/debian/${name}@${encodeURIComponent(version)}?arch=${architecture}`,
      licence,
      notice: [statement, read(root, "usr/share/doc", name, "copyright"), terms].join("\n"),
      holders: [IMAGE],
    };
  });
}

export function componentsOf(architecture: Architecture, glibcVersion: string): Component[] {
  return [
    ...(architecture === "amd64" ? [...withGlibc(glibcVersion), muslOfPlugin()] : withMusl()),
    ...everywhere(),
    ...inImage(architecture),
  ];
}
