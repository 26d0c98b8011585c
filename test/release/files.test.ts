import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { Version } from "@cyclonedx/cyclonedx-library/Spec";
import { JsonStrictValidator } from "@cyclonedx/cyclonedx-library/Validation";
import { build } from "esbuild";
import { describe, expect } from "vitest";
import { IMAGE_ARCHIVE } from "../../scripts/release/assemble.ts";
import { glibcSourceName, linkedGlibc, OWN_SOURCE } from "../../scripts/release/sources.ts";
import { VERSION } from "../../src/version.ts";
import { CHECKOUT, CNI_PATH, STOCK_CONFIG, test, writeConflist } from "../support/index.ts";
import { expectPodGetsItsAddress, succeed, useRelease } from "./support.ts";

const release = useRelease();

const FILES = ["LICENSE", "THIRD-PARTY-NOTICES", "flannel", "flannelette", "sbom.cdx.json"];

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
  { architecture: "amd64", machine: "X86-64", libc: "GNU LESSER GENERAL PUBLIC LICENSE", otherLibc: "Rich Felker" },
  { architecture: "arm64", machine: "AArch64", libc: "Rich Felker", otherLibc: "GNU C Library" },
])("$architecture", ({ architecture, machine, libc, otherLibc }) => {
  const notices = () => readText(release.path(architecture, "THIRD-PARTY-NOTICES"));

  test.for(["flannel", "flannelette"])("%s is static and for that machine", (program) => {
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
    ]) {
      expect(notices()).toContain(phrase);
    }
  });

  test("the notices have the licence of every npm package that the programs import", async () => {
    const entryPoints = ["bin/flannel.ts", "bin/flannelette.ts"];
    const options = { bundle: true, write: false, metafile: true, platform: "node", format: "esm" } as const;
    const { metafile } = await build({ ...options, entryPoints, absWorkingDir: CHECKOUT, outdir: "unused" });
    const packages = Object.keys(metafile.inputs).flatMap(
      (file) => /.*node_modules\/(@[^/]+\/)?[^/]+/.exec(file)?.[0] ?? [],
    );
    expect(packages).toContain("node_modules/commander");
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
    const [plugin, tool, ...libraries] = components;
    for (const { name, hashes } of [plugin, tool])
      expect(readText(release.path("SHA256SUMS"))).toContain(`${hashes[0].content}  ${architecture}/${name}\n`);
    const holders = (purl) => dependencies.filter(({ dependsOn }) => dependsOn.includes(purl)).map(({ ref }) => ref);
    expect(notices().split("\n\n")[1].split("\n")).toEqual(
      libraries.map(
        ({ description, version, purl }) => `  - ${description} (${version}), in ${holders(purl).join(" and ")}`,
      ),
    );
    const zlib = libraries.find(({ name }) => name === "zlib");
    expect(readFileSync(release.path(architecture, "flannelette")).includes(`${zlib.version}\0`)).toBe(true);
  });

  test("the image has the same files", () => {
    const read = (member: string) => JSON.parse(succeed(["tar", "-xOf", release.path(IMAGE_ARCHIVE), member]).stdout);
    const blob = ({ digest }) => `blobs/${digest.replace(":", "/")}`;
    const [tagged] = read("index.json").manifests;
    expect(tagged.annotations).toEqual({ "org.opencontainers.image.ref.name": VERSION });
    const image = read(blob(tagged)).manifests.find(({ platform }) => platform.architecture === architecture);
    const { config, layers } = read(blob(image));
    expect(read(blob(config))).toMatchObject({ architecture, os: "linux" });
    expect(layers).toHaveLength(1);

    const script = `tar -xOf "$1" "$2" | tar -xz --to-command='cmp - "$OURS/$TAR_FILENAME" && echo "$TAR_FILENAME"'`;
    const env = { ...process.env, OURS: release.path(architecture) };
    const same = succeed(["sh", "-c", script, "sh", release.path(IMAGE_ARCHIVE), blob(layers[0])], { env }).stdout;
    expect(same.trim().split("\n")).toEqual(FILES);
    expect(readdirSync(release.path(architecture)).sort()).toEqual(FILES);
    const listing = ["sh", "-c", 'tar -xOf "$1" "$2" | tar -tzv', "sh", release.path(IMAGE_ARCHIVE), blob(layers[0])];
    expect(succeed(listing).stdout.match(/\S+ -> .*/g)).toEqual([
      "bin/cp -> ../flannelette",
      "bin/flannelette -> ../flannelette",
    ]);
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
    expect(readFileSync(release.path(architecture, "flannelette")).includes("-----BEGIN CERTIFICATE")).toBe(false);
  }
});

test("the sources that glibc's licence asks for are there, or the release says that it must not be published", () => {
  const glibcSource = `source/${glibcSourceName(linkedGlibc())}`;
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

test("the plugin's one file is all that a host needs", ({ node }) => {
  node.must(["install", release.path("amd64/flannel"), CNI_PATH]);
  const { cniVersion, name, ...flannel } = STOCK_CONFIG;
  writeConflist(node, { cniVersion, name, plugins: [flannel] });

  expectPodGetsItsAddress(node);
  expect(node.list(CNI_PATH)).toEqual(["flannel"]);
});
