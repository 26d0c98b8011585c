// Our image in upstream's place, by the commands in docs/install.md: Helm's values, `kubectl set image`, and the
// post-renderer.
import { spawnSync } from "node:child_process";
import { mkdtempDisposableSync, readFileSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { amd64ImageArchive } from "../../scripts/release/image.ts";
import { toolPath, toolsEnv } from "../../scripts/tools/index.ts";
import { VERSION } from "../../src/version.ts";
import { startContainerd } from "../clients/support/containerd.ts";
import { podAddresses, removePod, runPod } from "../clients/support/cri.ts";
import { PAGE } from "../clients/support/image.ts";
import { expectNoPods, fetchPage } from "../clients/support/network.ts";
import { newSandbox } from "../clients/support/sandbox.ts";
import { CHECKOUT, CNI_PATH, UPSTREAM_PLUGINS } from "../support/index.ts";
import { byKind, IMAGE_NAME, kubectl, objectsIn, podSpecOf, runInitContainer, STOCK_MANIFEST } from "./manifests.ts";
import { FLANNEL_CHART, makeStandInImages, STAND_IN_PLUGIN_IMAGE } from "./stand-in-images.ts";
import { succeed } from "./support.ts";

const IMAGE = `${IMAGE_NAME}:${VERSION}`;
const VALUES = [
  `--set=flannel.flannel_cni.image.repository=${IMAGE_NAME}`,
  `--set=flannel.flannel_cni.image.tag=${VERSION}`,
];
const POST_RENDERER = join(CHECKOUT, "deploy/helm/post-render");
const OUR_PLUGIN = join(CHECKOUT, "dist/flannel");
/** Debian has no flannel plugin. Any other stands for it, and could not give a pod an address. */
const UPSTREAM_FLANNEL = `${UPSTREAM_PLUGINS}/loopback`;

const scratch = mkdtempDisposableSync(join(tmpdir(), "flannelette-switch-"));
const archive = join(scratch.path, "image.tar");
const env = { PATH: toolsEnv().PATH, HOME: scratch.path };

const helm = (...args: string[]) => succeed([toolPath("helm"), ...args], { env }).stdout;
const render = (...args: string[]) => helm("template", "flannel", FLANNEL_CHART, "--namespace=kube-flannel", ...args);
const postRendered = () => render("--post-renderer=flannelette", `--post-renderer-args=${IMAGE}`);

beforeAll(() => {
  writeFileSync(archive, amd64ImageArchive());
  helm("plugin", "install", join(CHECKOUT, "deploy/helm"));
});
afterAll(() => scratch.remove());

/** A node on which the chart has run with upstream's image. */
async function upstreamNode() {
  const sandbox = await newSandbox();
  const { node } = sandbox;
  node.installUpstream("portmap", "loopback", "bridge", "host-local");
  node.must(["cp", join(CHECKOUT, "conf-examples/stock.conflist"), "/etc/cni/net.d/10-flannel.conflist"]);
  startContainerd(sandbox, { withIptables: true });
  sandbox.must(["ctr", "images", "import", "--base-name", IMAGE_NAME, archive]);
  sandbox.must(["ctr", "images", "import", makeStandInImages(node, UPSTREAM_FLANNEL)]);
  const roll = (yaml: string) => runInitContainer(sandbox, podSpecOf(yaml));
  roll(render());
  const isCopyOf = (original: string, name: string) => node.run(["cmp", original, `${CNI_PATH}/${name}`]).status === 0;
  return { sandbox, node, roll, isCopyOf };
}

test("two Helm values switch a node, and undoing them switches it back under a running pod", async () => {
  const { node, roll, isCopyOf } = await upstreamNode();
  const before = node.list(CNI_PATH);

  expect(roll(render(...VALUES))).toContain(`installed ${CNI_PATH}/flannel (version ${VERSION})`);
  expect(isCopyOf(OUR_PLUGIN, "flannel")).toBe(true);
  const id = await runPod(node, { name: "web" });
  expect(await podAddresses(node, id)).toEqual(["10.244.1.2"]);
  expect(roll(render(...VALUES))).toContain("already installed");

  roll(render());
  expect(isCopyOf(UPSTREAM_FLANNEL, "flannel")).toBe(true);
  expect(node.list(CNI_PATH)).toEqual([...before, "flannel.before-flannelette", "flannelette"].sort());
  expect(fetchPage(node, "10.244.1.2")).toBe(PAGE);

  roll(render(...VALUES));
  await removePod(node, id);
  expectNoPods(node, ["10.244.1.2"]);
  node.must([`${CNI_PATH}/flannelette`, "uninstall"]);
  expect(isCopyOf(UPSTREAM_FLANNEL, "flannel")).toBe(true);
  expect(node.list(CNI_PATH)).toEqual(before);
});

test("kubectl set image switches the stock manifest, and the tool is on the image's PATH", async () => {
  const { sandbox, roll, isCopyOf } = await upstreamNode();
  const setImage = ["set", "image", "--local", "--filename=-", "--output=yaml", `install-cni-plugin=${IMAGE}`];

  roll(kubectl(setImage, readFileSync(STOCK_MANIFEST, "utf8")));

  expect(isCopyOf(OUR_PLUGIN, "flannel")).toBe(true);
  expect(sandbox.must(["ctr", "run", "--rm", IMAGE, "tool", "flannelette", "--version"]).trim()).toBe(VERSION);
});

test("the post-renderer installs the other plugins too, and uninstall brings back what undoing it does not", async () => {
  const { node, roll, isCopyOf } = await upstreamNode();
  const before = node.list(CNI_PATH);

  roll(postRendered());
  for (const name of ["flannel", "portmap", "loopback", "bandwidth"]) expect(isCopyOf(OUR_PLUGIN, name)).toBe(true);

  roll(render());
  expect(isCopyOf(UPSTREAM_FLANNEL, "flannel")).toBe(true);
  expect(isCopyOf(OUR_PLUGIN, "portmap")).toBe(true);
  node.must([`${CNI_PATH}/flannelette`, "uninstall"]);
  expect(isCopyOf(`${UPSTREAM_PLUGINS}/portmap`, "portmap")).toBe(true);
  expect(node.list(CNI_PATH)).toEqual(before);
});

test("after the component, setting upstream's image again brings its plugin back", async () => {
  const { roll, isCopyOf } = await upstreamNode();
  const setImage = ["set", "image", "--local", "--filename=-", "--output=yaml"];
  const daemonSet = JSON.stringify(byKind(objectsIn(postRendered())).DaemonSet);
  roll(daemonSet);
  expect(isCopyOf(OUR_PLUGIN, "flannel")).toBe(true);

  roll(kubectl([...setImage, `install-cni-plugin=${STAND_IN_PLUGIN_IMAGE}`], daemonSet));

  expect(isCopyOf(UPSTREAM_FLANNEL, "flannel")).toBe(true);
});

test("the image's daemon answers to upstream's commands, and its iptables-legacy reads and writes the node's", async () => {
  const { sandbox, node } = await upstreamNode();
  const inImage = (...command: string[]) => {
    const mount = "--mount=type=bind,src=/run/given,dst=/given,options=rbind:rw";
    const options = ["--rm", "--net-host", "--cap-add=CAP_NET_ADMIN", mount];
    const { status, stdout, stderr } = sandbox.run(["ctr", "run", ...options, IMAGE, "once", ...command]);
    expect(status, stderr).toBe(0);
    return stdout + stderr;
  };
  const rule = "-A POSTROUTING -m statistic --mode nth --every 2 --packet 0 -m comment --comment ours -j MASQUERADE";
  node.write("/run/given/rules", `*nat\n${rule}\nCOMMIT\n`);

  expect(inImage("/opt/bin/flanneld", "--version")).toContain(VERSION);
  inImage("/opt/bin/install-conf", "/given/rules", "/given/copy");
  for (const program of ["iptables-legacy", "ip6tables-legacy"]) {
    inImage(`${program}-restore`, "/given/copy");
    expect(node.must([`${program}-save`])).toContain(rule);
    expect(inImage(`${program}-save`)).toContain(rule);
  }
});

test("as a program, which is how Helm 3 runs it, the post-renderer changes the one container, as under Helm 4", () => {
  const expected = objectsIn(render());
  const { initContainers } = expected.find(({ kind }) => kind === "DaemonSet").spec.template.spec;
  initContainers[0] = expect.objectContaining({ image: IMAGE, env: expect.any(Array) });

  const objects = objectsIn(succeed([POST_RENDERER, IMAGE], { env, input: render() }).stdout);

  expect(byKind(objects)).toEqual(byKind(expected));
  expect(byKind(objectsIn(postRendered()))).toEqual(byKind(objects));
});

test.for([
  { args: [], complaint: "--post-renderer-args" },
  { args: ["two words"], complaint: "not the name of an image" },
])("the post-renderer refuses the arguments $args", ({ args, complaint }) => {
  const outcome = spawnSync(POST_RENDERER, args, { env, input: "", encoding: "utf8" });
  expect(outcome).toMatchObject({ status: 1, stdout: "", stderr: expect.stringContaining(complaint) });
});
