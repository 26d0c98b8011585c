// Debian's iptables-legacy, as the image has it. The daemon writes to iptables-nft over netlink, but legacy's tables take
// the program. There is no plain `iptables`, whose variant would be taken for the host's.
import { copyFileSync, cpSync, existsSync, mkdirSync, readdirSync, symlinkSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { run } from "../tools/run.ts";
import type { Architecture } from "./binaries.ts";
import { type DebianPackage, debianPackages } from "./debian.ts";

/** The packages, with their licences as SPDX expressions. */
export const IPTABLES_LICENCES: Readonly<Record<string, string>> = {
  iptables: "GPL-2.0-only",
  libc6: "LGPL-2.1-or-later",
  libip4tc2: "GPL-2.0-only",
  libip6tc2: "GPL-2.0-only",
  libxtables12: "GPL-2.0-only",
};

const PROGRAM = "xtables-legacy-multi";
const COMMANDS = ["iptables", "ip6tables"].flatMap((name) => [`${name}-legacy-save`, `${name}-legacy-restore`]);
const MULTIARCH = { amd64: "x86_64-linux-gnu", arm64: "aarch64-linux-gnu" };
/** The extensions of ebtables and arptables are left out, and the rare connlabel, which needs three more libraries. */
const LEFT_OUT = /\/lib(ebt_|arpt_|xt_connlabel)[^/]+$/;

export function iptablesPackages(architecture: Architecture): DebianPackage[] {
  return debianPackages(Object.keys(IPTABLES_LICENCES), architecture);
}

function neededBy(files: readonly string[]): string[] {
  const entries = run("readelf", ["--dynamic", ...files]).matchAll(/\(NEEDED\).*\[(.+)\]/g);
  return [...entries].map((entry) => entry[1] ?? "");
}

function loaderOf(program: string): string {
  const loader = /interpreter: (.+)\]/.exec(run("readelf", ["--segments", program]))?.[1];
  if (loader === undefined) throw new Error(`${program} names no loader`);
  return loader;
}

/** Puts the programs into the empty directory `root`, with the extensions, since a table may hold anyone's rules. */
export function addIptables(root: string, architecture: Architecture): void {
  const roots = iptablesPackages(architecture).map((each) => each.root);
  const libraries = `usr/lib/${MULTIARCH[architecture]}`;
  const find = (...paths: string[]): string => {
    const found = roots.flatMap((each) => paths.map((path) => join(each, path))).find((path) => existsSync(path));
    if (found === undefined) throw new Error(`none of the packages of iptables for ${architecture} has ${paths[0]}`);
    return found;
  };
  const findLibrary = (name: string): string => find(`${libraries}/${name}`, `lib/${MULTIARCH[architecture]}/${name}`);
  const place = (from: string, to: string): string => {
    mkdirSync(dirname(join(root, to)), { recursive: true });
    copyFileSync(from, join(root, to));
    return join(root, to);
  };

  const program = place(find(`usr/sbin/${PROGRAM}`), `usr/sbin/${PROGRAM}`);
  for (const command of COMMANDS) symlinkSync(PROGRAM, join(root, "usr/sbin", command));
  const loader = loaderOf(program);
  const loaderName = basename(loader);
  place(findLibrary(loaderName), loader);

  const extensions = join(root, libraries, "xtables");
  const filter = (path: string): boolean => !LEFT_OUT.test(path);
  cpSync(findLibrary("xtables"), extensions, { recursive: true, verbatimSymlinks: true, filter });

  // The loop also visits what is added while it runs.
  const needed = new Set(neededBy([program, ...readdirSync(extensions).map((name) => join(extensions, name))]));
  for (const name of needed) {
    if (name === loaderName) continue;
    for (const further of neededBy([place(findLibrary(name), `${libraries}/${name}`)])) needed.add(further);
  }
}
