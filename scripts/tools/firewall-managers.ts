// ufw, and firewalld with its bus. Both are Python programs that expect to be installed, so their paths are rewritten.
import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { unpackPackages, withMissingDependencies } from "./apt.ts";
import type { Tool } from "./catalogue.ts";
import { expose, multiarch, shellQuote } from "./launcher.ts";
import { toolsBin } from "./paths.ts";

/** Where the managers look for iptables on a test node, which can therefore choose its backend. */
export const MANAGERS_SBIN = "/run/sbin";

const MODULES = "usr/lib/python3/dist-packages";

function relocate(file: string, paths: Record<string, string>): void {
  let text = readFileSync(file, "utf8");
  for (const [from, to] of Object.entries(paths)) {
    if (!text.includes(from)) throw new Error(`${file} no longer names ${from}`);
    text = text.replaceAll(from, to);
  }
  writeFileSync(file, text);
}

function exposeScript(home: string, script: string): void {
  const python = [join(home, "usr/bin/python3"), "/usr/bin/python3"].find(existsSync) ?? "python3";
  const libraries = [`usr/lib/${multiarch}`, `lib/${multiarch}`].map((dir) => join(home, dir));
  const variables = {
    PYTHONPATH: join(home, MODULES),
    PYTHONDONTWRITEBYTECODE: "1",
    LD_LIBRARY_PATH: libraries.join(":"),
    GI_TYPELIB_PATH: join(home, "usr/lib", multiarch, "girepository-1.0"),
  };
  const exports = Object.entries(variables).map(([key, value]) => `export ${key}=${shellQuote(value)}\n`);
  const path = join(toolsBin, script.split("/").at(-1) ?? "");
  const command = `exec ${shellQuote(python)} ${shellQuote(join(home, script))} "$@"`;
  writeFileSync(`${path}.new`, `#!/bin/sh\n${exports.join("")}${command}\n`, { mode: 0o755 });
  renameSync(`${path}.new`, path);
}

export const ufw: Tool = {
  name: "ufw",
  packages: ["ufw"],
  programs: ["ufw"],
  onSystem: () => false,
  fetch(home) {
    unpackPackages(withMissingDependencies(["ufw"]), home);
    relocate(join(home, MODULES, "ufw/common.py"), {
      '"/lib/ufw"': `"${home}/lib/ufw"`,
      '"/usr/share/ufw"': `"${home}/usr/share/ufw"`,
      '"/usr/sbin"': `"${MANAGERS_SBIN}"`,
    });
    relocate(join(home, "lib/ufw/ufw-init"), { "${rootdir}/lib/ufw/": `${home}/lib/ufw/` });
    relocate(join(home, "lib/ufw/ufw-init-functions"), { 'PATH="/sbin': `PATH="${MANAGERS_SBIN}:/sbin` });
    exposeScript(home, "usr/sbin/ufw");
  },
};

/** The bus works only with the library of its own version, which the system's may not be. */
const busPackages = ["dbus-daemon", "dbus-bin", "libdbus-1-3"];
const firewalldPackages = ["firewalld", "python3-firewall", "python3-nftables", ...busPackages];
export const firewalld: Tool = {
  name: "firewalld",
  packages: firewalldPackages,
  programs: ["firewalld", "firewall-cmd", "dbus-daemon", "dbus-send"],
  onSystem: () => false,
  fetch(home) {
    unpackPackages(withMissingDependencies(firewalldPackages), home);
    relocate(join(home, MODULES, "firewall/config/__init__.py"), {
      "'/usr/lib/firewalld'": `'${home}/usr/lib/firewalld'`,
      '"/usr/sbin/': `"${MANAGERS_SBIN}/`,
      '"/sbin/': `"${MANAGERS_SBIN}/`,
    });
    for (const script of ["usr/sbin/firewalld", "usr/bin/firewall-cmd"]) exposeScript(home, script);
    for (const program of ["dbus-daemon", "dbus-send"]) expose(program, home, program);
  },
};
