// Debian packages without installing them. apt runs on a state directory of its own, so it needs no root and changes
// nothing on the machine, and it still checks the archive's signatures.
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { findOnSystem, toolsDir } from "./paths.ts";
import { run } from "./run.ts";

/** "own" is this machine's release. Each suite has a state directory of its own, so that no dependency is taken from another. */
export type Suite = "own" | "sid" | "bullseye" | "bookworm" | "bookworm-arm64";

const stateDirOf = (suite: Suite): string => join(toolsDir, suite === "own" ? "apt" : `apt-${suite}`);
const configFileOf = (suite: Suite): string => join(stateDirOf(suite), "apt.conf");
const keyring = "/usr/share/keyrings/debian-archive-keyring.gpg";

/** The system's mirrors for its own release. Other repositories are left out: they may be unreachable. */
function sourcesList(suite: Suite): string {
  const codename = /^VERSION_CODENAME=(\w+)$/m.exec(readFileSync("/etc/os-release", "utf8"))?.[1] ?? "";
  const suites = [codename, `${codename}-updates`, `${codename}-security`];
  const targets = run("apt-get", ["indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE)"]);
  const sources = [...new Set(targets.split("\n"))].filter((line) => suites.includes(line.split(" ")[1] ?? ""));
  const release = sources.find((source) => source.endsWith(` ${codename}`));
  if (release === undefined) throw new Error(`apt has no source for Debian ${codename}`);
  const entry = (type: string, source: string): string => `${type} [signed-by=${keyring}] ${source} main\n`;
  if (suite !== "own") {
    const other = release.replace(/\S+$/, suite.replace("-arm64", ""));
    return entry("deb", other) + (suite === "bookworm" ? entry("deb-src", other) : "");
  }
  return sources.map((source) => entry("deb", source)).join("") + entry("deb-src", release);
}

const ARM64_ONLY = `APT::Architecture "arm64";\n#clear APT::Architectures;\nAPT::Architectures { "arm64"; };\n`;

const updated = new Set<Suite>();

function updateOnce(suite: Suite): void {
  if (updated.has(suite)) return;
  const [stateDir, configFile] = [stateDirOf(suite), configFileOf(suite)];
  if (findOnSystem("apt-get") === undefined) throw new Error("it comes from Debian, and this system has no apt-get");
  for (const dir of ["lists/partial", "cache/archives/partial"]) mkdirSync(join(stateDir, dir), { recursive: true });
  writeFileSync(join(stateDir, "sources.list"), sourcesList(suite));
  writeFileSync(
    configFile,
    `Dir::Etc::SourceList "${stateDir}/sources.list";
Dir::Etc::SourceParts "-";
Dir::State "${stateDir}";
Dir::State::Lists "${stateDir}/lists";
Dir::State::status "${suite === "own" ? "/var/lib/dpkg/status" : "/dev/null"}";
Dir::Cache "${stateDir}/cache";
Dir::Cache::pkgcache "pkgcache.bin";
Dir::Log "${stateDir}";
Debug::NoLocking "true";
APT::Sandbox::User "root";
APT::Install-Recommends "false";
APT::Update::Error-Mode "any";
Acquire::Languages "none";
Acquire::Retries "3";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
${suite.endsWith("-arm64") ? ARM64_ONLY : ""}`,
  );
  run("apt-get", ["-c", configFile, "update"]);
  updated.add(suite);
}

function apt(args: readonly string[], cwd?: string, suite: Suite = "own"): string {
  updateOnce(suite);
  return run("apt-get", ["-c", configFileOf(suite), ...args], { cwd });
}

/** Upgrades, whose lines show the old version in brackets, are left out: a second libc must not shadow the system's. */
function newlyInstalled(args: readonly string[], suite: Suite = "own"): string[] {
  const plan = apt(["install", "--simulate", ...args], undefined, suite);
  return [...plan.matchAll(/^Inst (\S+) \(/gm)].map((match) => match[1] ?? "");
}

/** The packages themselves, and those of their dependencies that the system lacks. */
export function withMissingDependencies(packages: readonly string[]): string[] {
  return [...new Set([...packages, ...newlyInstalled(packages)])];
}

/** The packages and their dependencies whose names match, whatever is installed. This resolves a metapackage. */
export function dependenciesMatching(packages: readonly string[], pattern: RegExp, suite: Suite = "own"): string[] {
  return newlyInstalled(["-o", "Dir::State::status=/dev/null", ...packages], suite).filter((name) =>
    pattern.test(name),
  );
}

function download(suite: Suite, args: readonly string[], suffix: RegExp, extract: (file: string) => void): void {
  updateOnce(suite);
  const dir = mkdtempSync(join(stateDirOf(suite), "download-"));
  try {
    apt(args, dir, suite);
    for (const file of readdirSync(dir)) if (suffix.test(file)) extract(join(dir, file));
  } finally {
    rmSync(dir, { recursive: true });
  }
}

export function unpackPackages(packages: readonly string[], root: string, suite: Suite = "own"): void {
  download(suite, ["download", ...packages], /\.deb$/, (file) => run("dpkg-deb", ["--extract", file, root]));
}

/** Unpacks the upstream tarball of a source package. */
export function unpackSource(name: string, dir: string, suite: Suite = "own"): void {
  mkdirSync(dir, { recursive: true });
  download(suite, ["source", "--download-only", name], /\.orig\.tar\.\w+$/, (file) =>
    run("tar", ["--extract", "--no-same-owner", "--strip-components=1", "--file", file, "--directory", dir]),
  );
}
