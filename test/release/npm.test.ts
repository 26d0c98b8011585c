// Installing with npm, outside the checkout, as someone would who has only the machine's own Node.
import { mkdirSync, mkdtempSync, readdirSync, realpathSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { VERSION } from "../../src/version.ts";
import { useLan } from "../daemon/support/index.ts";
import { CHECKOUT, CNI_PATH, newNode } from "../support/index.ts";
import { expectPodsTalkThroughTunnel } from "../vm/two-nodes.ts";
import { COMPILE_TIMEOUT_MS, expectPodGetsItsAddress, succeed } from "./support.ts";

const lan = useLan();
const slow = { timeout: COMPILE_TIMEOUT_MS };

/** Without what `npm test` has added: the checkout's Node 26, and the variables that describe the running script. */
function usersEnvironment() {
  const added = /^npm_(command|execpath|node_execpath|lifecycle_.*|package_.*|config_local_prefix)$|^NODE(_ENV)?$/;
  const inherited = Object.entries(process.env).filter(([name]) => !added.test(name));
  const path = process.env.PATH!.split(":").filter((directory) => !directory.includes("node_modules"));
  return { ...Object.fromEntries(inherited), PATH: path.join(":") };
}

const npm = (cwd: string, ...args: string[]) => succeed(["npm", ...args], { cwd, env: usersEnvironment() }).stdout;

function scratchDirectory() {
  const directory = realpathSync(mkdtempSync(join(tmpdir(), "flannelette-npm-")));
  onTestFinished(() => rmSync(directory, { recursive: true, force: true }));
  return directory;
}

async function expectInstallationWorks(directory: string, spec: string) {
  const prefix = join(directory, "prefix");
  npm(directory, "install", "--global", "--prefix", prefix, spec);
  const installed = join(prefix, "lib/node_modules/flannelette");
  expect(readdirSync(installed)).not.toContain("node_modules");
  expect(readdirSync(join(installed, "dist"))).toEqual(["flannel", "flanneld", "flannelette"]);

  const node = await newNode();
  const byName = ["sh", "-c", 'PATH=$1; flannelette "$2"', "sh", join(prefix, "bin")];
  expect(node.must([...byName, "--version"]).trim()).toBe(VERSION);
  expect(node.run([join(prefix, "bin/flanneld"), "--version"]).stderr).toContain(VERSION);
  node.must([...byName, "install"]);
  node.must(["cmp", join(installed, "dist/flannel"), `${CNI_PATH}/flannel`]);
  expectPodGetsItsAddress(node);
  await expectPodsTalkThroughTunnel(lan, join(installed, "dist/flannel"), join(prefix, "bin/flanneld"));
  return installed;
}

// This packs the builds that the suite has made already.
test("the three programs work when installed from the tarball of npm pack", slow, async () => {
  const directory = scratchDirectory();
  npm(CHECKOUT, "pack", "--pack-destination", directory);

  await expectInstallationWorks(directory, join(directory, `flannelette-${VERSION}.tgz`));
});

test("the three programs work when installed from a git URL", slow, async () => {
  const directory = scratchDirectory();
  // A repository of the work tree as it is now, with what has not been committed.
  const repository = join(directory, "flannelette.git");
  succeed(["git", "init", "--bare", repository]);
  const settings = ["user.name=test", "user.email=test@localhost", "commit.gpgsign=false"].flatMap((s) => ["-c", s]);
  const git = ["git", `--git-dir=${repository}`, `--work-tree=${CHECKOUT}`, ...settings];
  succeed([...git, "add", "--all"], { cwd: CHECKOUT });
  succeed([...git, "commit", "--message", "Work tree"], { cwd: CHECKOUT });

  const installed = await expectInstallationWorks(directory, `git+file://${repository}`);

  // A build elsewhere, with tools that it has fetched for itself, gives the plugin that was tested.
  succeed(["cmp", join(installed, "dist/flannel"), join(CHECKOUT, "dist/flannel")]);
});

test("npm ci in a checkout builds nothing", () => {
  const checkout = scratchDirectory();
  mkdirSync(join(checkout, "scripts/release"), { recursive: true });
  succeed(["cp", join(CHECKOUT, "scripts/release/prepare.sh"), join(checkout, "scripts/release")]);
  succeed(["cp", join(CHECKOUT, "package.json"), checkout]);
  // With no compiler and no sources, a build could only fail.
  npm(checkout, "pkg", "delete", "devDependencies");
  npm(checkout, "install", "--package-lock-only", "--ignore-scripts");

  expect(npm(checkout, "ci")).toContain("prepare.sh");
});
