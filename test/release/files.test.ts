import { existsSync, mkdtempDisposableSync, readdirSync, readFileSync, readlinkSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Version } from "@cyclonedx/cyclonedx-library/Spec";
import { JsonStrictValidator } from "@cyclonedx/cyclonedx-library/Validation";
import { build } from "esbuild";
import { describe, expect } from "vitest";
import { IMAGE_ARCHIVE } from "../../scripts/release/assemble.ts";
import { linkedGlibc, OWN_SOURCE, sourceArchiveName } from "../../scripts/release/sources.ts";
import { toolPath } from "../../scripts/tools/index.ts";
import { VERSION } from "../../src/version.ts";
import { CHECKOUT, CNI_PATH, STOCK_CONFIG, test, writeConflist } from "../support/index.ts";
import { expectPodGetsItsAddress, succeed, useRelease } from "./support.ts";

const release = useRelease();

const PROGRAMS = ["flannel", "flanneld", "flannelette"];
const FILES = ["LICENSE", "THIRD-PARTY-NOTICES", ...PROGRAMS, "sbom.cdx.json"];

const readText = (...path: string[]) => readFileSync(join(...path), "utf8");
const listArchive = (path: string) => succeed(["tar", "-tf", path]).stdout.trim().split("\n");

test("sha256sum accepts the checksums, and they cover every file", () => {
  const cwd = release.directory;
  const checked = succeed(["sha256sum", "--check", "--strict", "SHA256SUMS"], { cwd, env: { LC_ALL: "C" } }).stdout;
  const present = succeed(["find", "-type", "f", "!", "-name", "SHA256SUMS", "-printf", "%P: OK\n"], { cwd }).stdout;
  expect(checked.split("\n").sort()).toEqual(present.split("\n").sort());
  expect(checked).toContain(`${IMAGE_ARCHIVE}: OK`);
});

describe.for([
  {
    architecture: "amd64",
    machine: "X86-64",
    qemu: "x86_64",
    libc: "GNU LESSER GENERAL PUBLIC LICENSE",
    otherLibc: "Zig's compiler runtime",
  },
  {
    architecture: "arm64",
    machine: "AArch64",
    qemu: "aarch64",
    libc: "Rich Felker",
    otherLibc: "statically linked with the GNU",
  },
])("$architecture", ({ architecture, machine, qemu, libc, otherLibc }) => {
  const notices = () => readText(release.path(architecture, "THIRD-PARTY-NOTICES"));

  test.for(PROGRAMS)("%s is static and for that machine", (program) => {
    const headers = succeed(["readelf", "--file-header", "--segments", release.path(architecture, program)]).stdout;
    expect(headers).toContain(machine);
    expect(headers).toContain("LOAD");
    expect(headers).not.toMatch(/INTERP|DYNAMIC/);
  });

  test("the notices have the terms of its own C library, and of scriptc's runtime with what that vendors", () => {
    expect(notices()).toContain(libc);
    expect(notices()).not.toContain(otherLibc);
    for (const phrase of [
      "Apache License",
      "Boost Software License",
      "Fabrice Bellard",
      "Unicode, Inc",
      "Mark Adler",
      "Rich Felker",
      "Doug Lea",
      "The Mbed TLS Contributors",
      "Netfilter Core Team",
    ]) {
      expect(notices()).toContain(phrase);
    }
  });

  test("the notices have the licence of every npm package that the programs import", async () => {
    const entryPoints = PROGRAMS.map((program) => `bin/${program}.ts`);
    const options = { bundle: true, write: false, metafile: true, platform: "node", format: "esm" } as const;
    const { metafile } = await build({ ...options, entryPoints, absWorkingDir: CHECKOUT, outdir: "unused" });
    const packages = Object.keys(metafile.inputs).flatMap(
      (file) => /.*node_modules\/(@[^/]+\/)?[^/]+/.exec(file)?.[0] ?? [],
    );
    expect(packages).toEqual(expect.arrayContaining(["node_modules/commander", "node_modules/yaml"]));
    for (const directory of packages) {
      const licence = readdirSync(join(CHECKOUT, directory)).find((name) => name.startsWith("LICENSE"));
      expect(notices()).toContain(readText(CHECKOUT, directory, licence).trimEnd());
    }
  });

  test("the SBOM is valid CycloneDX, has these programs' hashes, and lists what the notices do", async () => {
    const text = readText(release.path(architecture, "sbom.cdx.json"));
    const validator = new JsonStrictValidator(Version.v1dot6);
    expect(await validator.validate(text)).toBeNull();
    expect(await validator.validate(text.replace('"Zlib"', '"no such licence"'))).not.toBeNull();

    const { components, dependencies } = JSON.parse(text);
    const { application: programs, library: libraries } = Object.groupBy(components, ({ type }) => type);
    expect(programs.map(({ name }) => name)).toEqual(PROGRAMS);
    for (const { name, hashes } of programs)
      expect(readText(release.path("SHA256SUMS"))).toContain(`${hashes[0].content}  ${architecture}/${name}\n`);
    const holders = (purl) => dependencies.filter(({ dependsOn }) => dependsOn.includes(purl)).map(({ ref }) => ref);
    expect(notices().split("\n\n")[1].split("\n")).toEqual(
      libraries.map(
        ({ description, version, purl }) => `  - ${description} (${version}), in ${holders(purl).join(" and ")}`,
      ),
    );
    const holdersByName = Object.fromEntries(libraries.map(({ name, purl }) => [name, holders(purl)]));
    expect(holdersByName).toMatchObject({
      mbedtls: PROGRAMS.slice(1),
      yaml: PROGRAMS.slice(1),
      iptables: ["the image"],
    });
    const zlib = libraries.find(({ name }) => name === "zlib");
    expect(readFileSync(release.path(architecture, "flannelette")).includes(`${zlib.version}\0`)).toBe(true);
  });

  test("the image has the same files, upstream's commands, and an iptables-legacy that runs", () => {
    const read = (member: string) => JSON.parse(succeed(["tar", "-xOf", release.path(IMAGE_ARCHIVE), member]).stdout);
    const blob = ({ digest }) => `blobs/${digest.replace(":", "/")}`;
    const [tagged] = read("index.json").manifests;
    expect(tagged.annotations).toEqual({ "org.opencontainers.image.ref.name": VERSION });
    const image = read(blob(tagged)).manifests.find(({ platform }) => platform.architecture === architecture);
    const { config, layers } = read(blob(image));
    expect(read(blob(config))).toMatchObject({ architecture, os: "linux" });
    using root = mkdtempDisposableSync(join(tmpdir(), "flannelette-root-"));
    const unpack = ["sh", "-c", 'tar -xOf "$1" "$2" | tar -xz', "sh", release.path(IMAGE_ARCHIVE)];
    for (const layer of layers) succeed([...unpack, blob(layer)], { cwd: root.path });

    expect(readdirSync(release.path(architecture)).sort()).toEqual([...FILES, "kubectl-flannelette"].sort());
    expect(readlinkSync(release.path(architecture, "kubectl-flannelette"))).toBe("flannelette");
    for (const file of FILES) succeed(["cmp", release.path(architecture, file), join(root.path, file)]);
    const listing = ["find", "bin", "opt", "usr/sbin", "!", "-type", "d", "-printf", "%p %l\n"];
    expect(succeed(listing, { cwd: root.path }).stdout.trim().split(/ *\n/).sort()).toEqual([
      "bin/cp ../flannelette",
      "bin/flanneld ../flanneld",
      "bin/flannelette ../flannelette",
      "opt/bin/flanneld ../../flanneld",
      "opt/bin/install-conf ../../flanneld",
      "usr/sbin/ip6tables-legacy-restore xtables-legacy-multi",
      "usr/sbin/ip6tables-legacy-save xtables-legacy-multi",
      "usr/sbin/iptables-legacy-restore xtables-legacy-multi",
      "usr/sbin/iptables-legacy-save xtables-legacy-multi",
      "usr/sbin/xtables-legacy-multi",
    ]);

    // qemu-user passes no call of iptables on to the kernel. Printing the help of an extension loads it, though.
    succeed(["cp", "-L", toolPath(`qemu-${qemu}-static`), join(root.path, "qemu")]);
    const inImage = (...command: string[]) => succeed(["chroot", root.path, "/qemu", ...command]);
    expect(inImage("/opt/bin/flanneld", "--version").stderr).toContain(VERSION);
    for (const family of ["iptables", "ip6tables"]) {
      const help = inImage("/usr/sbin/xtables-legacy-multi", family, "-m", "statistic", "-j", "MASQUERADE", "--help");
      expect(help.stdout).toMatch(/--random-fully.*--probability/s);
    }
  });
});

test("the release has the man page and the completions", () => {
  const found = succeed(["find", "-type", "f", "-printf", "%f\n"], { cwd: release.path("share") }).stdout;
  expect(found.trim().split("\n").sort()).toEqual(["_flannelette", "flannelette", "flannelette.1"]);
});

test("scriptc vendors nothing that the notices have not taken into account", () => {
  const vendored = readText(CHECKOUT, "node_modules/@scriptc/runtime/vendor/README.md").match(/(?<=^## )[\w-]+/gm);
  expect(vendored).toEqual(["libucontext", "ryu", "quickjs-ng", "zlib", "curl", "mbedtls"]);
  for (const architecture of ["amd64", "arm64"]) {
    expect(readFileSync(release.path(architecture, "flannel")).includes("-----BEGIN CERTIFICATE")).toBe(false);
    expect(readFileSync(release.path(architecture, "flannelette")).includes("-----BEGIN CERTIFICATE")).toBe(true);
    expect(readFileSync(release.path(architecture, "flanneld")).includes("-----BEGIN CERTIFICATE")).toBe(true);
  }
});

test("the sources that glibc's licence asks for are there, or the release says that it must not be published", () => {
  const glibcSource = `source/${sourceArchiveName("glibc", linkedGlibc())}`;
  const notices = readText(release.path("amd64/THIRD-PARTY-NOTICES"));
  expect(notices).toContain(glibcSource);
  expect(notices).toContain(`source/${OWN_SOURCE}`);
  expect(listArchive(release.path("source", OWN_SOURCE))).toEqual(
    expect.arrayContaining(["bin/flannel.ts", "package-lock.json", "scripts/build/link-static.sh"]),
  );
  if (existsSync(release.path(glibcSource))) {
    expect(listArchive(release.path(glibcSource)).join("\n")).toMatch(/^glibc\/glibc-[\d.]+\.tar\.xz$/m);
  } else {
    // Debian keeps only the latest versions, and this machine may be behind.
    expect(release.log).toMatch(/Version '.*' for 'glibc-source' was not found.*Do not publish this release/s);
  }
});

test("the source of each Debian package in the image is there, or the release says that it is not", () => {
  const notices = ["amd64", "arm64"].map((architecture) => readText(release.path(architecture, "THIRD-PARTY-NOTICES")));
  const named = [...notices.join().matchAll(/^(source\/([a-z]+)-(\S+)-source\.tar) in the release/gm)];
  expect(new Set(named.map(([, , name]) => name))).toEqual(new Set(["glibc", "iptables"]));
  for (const [, path, name, version] of named) {
    if (existsSync(release.path(path))) expect(listArchive(release.path(path)).join("\n")).toMatch(/\.tar\.\w+$/m);
    else expect(release.log).toContain(`Do not publish this release: it lacks the source of ${name} ${version}`);
  }
});

test("the plugin's one file is all that a host needs", ({ node }) => {
  node.must(["install", release.path("amd64/flannel"), CNI_PATH]);
  const { cniVersion, name, ...flannel } = STOCK_CONFIG;
  writeConflist(node, { cniVersion, name, plugins: [flannel] });

  expectPodGetsItsAddress(node);
  expect(node.list(CNI_PATH)).toEqual(["flannel"]);
});
