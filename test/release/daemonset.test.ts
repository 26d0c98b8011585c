// The kustomize patch, and the image run as the patched DaemonSet would run it.
import { copyFileSync, mkdtempDisposableSync, readFileSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, relative } from "node:path";
import { expect, test } from "vitest";
import { IMAGE_ARCHIVE } from "../../scripts/release/assemble.ts";
import { VERSION } from "../../src/version.ts";
import { startContainerd } from "../clients/support/containerd.ts";
import { podAddresses, removePod, runPod } from "../clients/support/cri.ts";
import { PAGE } from "../clients/support/image.ts";
import { expectNoPods, fetchPage } from "../clients/support/network.ts";
import { newSandbox } from "../clients/support/sandbox.ts";
import { CHECKOUT, CNI_PATH, UPSTREAM_PLUGINS } from "../support/index.ts";
import { IMAGE_NAME, kubectl, podSpecOf, runInitContainer, STOCK_MANIFEST } from "./manifests.ts";
import { useRelease } from "./support.ts";

const release = useRelease();

/** With a kustomization like the one in docs/install.md. */
function patchedPodSpec(components = ["deploy"], resources?: string[]) {
  using overlay = mkdtempDisposableSync(join(tmpdir(), "flannelette-overlay-"));
  copyFileSync(STOCK_MANIFEST, join(overlay.path, "kube-flannel.yml"));
  const fromOverlay = (directory: string) => relative(overlay.path, join(CHECKOUT, directory));
  const kustomization = {
    resources: resources?.map(fromOverlay) ?? ["kube-flannel.yml"],
    components: components.map(fromOverlay),
    images: [{ name: "flannelette", newName: IMAGE_NAME, newTag: VERSION }],
  };
  writeFileSync(join(overlay.path, "kustomization.yaml"), JSON.stringify(kustomization));
  return podSpecOf(kubectl(["kustomize", overlay.path]));
}

test("the patch replaces the container that copies upstream's plugin, and nothing else", () => {
  const stock = podSpecOf(readFileSync(STOCK_MANIFEST, "utf8"));

  const patched = patchedPodSpec();

  const ours = expect.objectContaining({
    name: "install-cni-plugin",
    image: `${IMAGE_NAME}:${VERSION}`,
    command: stock.initContainers[0].command,
    args: stock.initContainers[0].args,
    env: [{ name: "FLANNELETTE_PLUGINS", value: "portmap,loopback,bandwidth" }],
  });
  expect(patched).toEqual({ ...stock, initContainers: [ours, stock.initContainers[1]] });
});

test.for([[[]], [["deploy/metrics/k3s"]]])("the metrics DaemonSet only reads the node, with %j", ([components]) => {
  const spec = patchedPodSpec(components, ["deploy/metrics"]);
  const [{ image, securityContext, volumeMounts }] = spec.containers;
  expect(image).toBe(`${IMAGE_NAME}:${VERSION}`);
  expect(securityContext.capabilities).toEqual({ drop: ["ALL"], add: ["NET_ADMIN"] });
  expect(volumeMounts).toHaveLength(components.length === 0 ? 5 : 7);
  // At the node's own paths, its configs and absolute links hold in the container too.
  for (const { name, mountPath, readOnly } of volumeMounts) {
    expect(readOnly).toBe(true);
    expect(spec.volumes.find((volume) => volume.name === name).hostPath.path).toBe(mountPath);
  }
});

test.for([
  ["deploy/flannel-only", "flannel"],
  ["deploy/all-plugins", "all"],
])("%s changes only which plugins are replaced", ([component, plugins]) => {
  const expected = patchedPodSpec();
  expected.initContainers[0].env[0].value = plugins;
  expect(patchedPodSpec(["deploy", component])).toEqual(expected);
});

test("under containerd the image replaces the plugin, a pod gets its address, and a restart changes nothing", async () => {
  const sandbox = await newSandbox();
  const { node } = sandbox;
  const isCopyOf = (original: string, name: string) => node.run(["cmp", original, `${CNI_PATH}/${name}`]).status === 0;
  // Debian has no flannel plugin. Any other stands for it, and could not give this pod an address.
  const earlierPlugin = `${UPSTREAM_PLUGINS}/loopback`;
  node.must(["cp", earlierPlugin, `${CNI_PATH}/flannel`]);
  node.must(["cp", `${UPSTREAM_PLUGINS}/portmap`, CNI_PATH]);
  node.must(["cp", join(CHECKOUT, "conf-examples/stock.conflist"), "/etc/cni/net.d/10-flannel.conflist"]);
  node.must(["cp", `${UPSTREAM_PLUGINS}/loopback`, CNI_PATH]);
  startContainerd(sandbox, { withIptables: true });
  sandbox.must(["ctr", "images", "import", "--base-name", IMAGE_NAME, release.path(IMAGE_ARCHIVE)]);
  const spec = patchedPodSpec();

  expect(runInitContainer(sandbox, spec)).not.toContain("warning");

  for (const name of ["flannel", "flannelette"]) expect(isCopyOf(release.path("amd64", name), name)).toBe(true);
  for (const name of ["portmap", "loopback", "bandwidth"])
    expect(isCopyOf(release.path("amd64", "flannel"), name)).toBe(true);
  const id = await runPod(node, { name: "web" });
  expect(await podAddresses(node, id)).toEqual(["10.244.1.2"]);
  expect(fetchPage(node, "10.244.1.2")).toBe(PAGE);

  expect(runInitContainer(sandbox, spec)).toContain("already installed");
  await removePod(node, id);
  expectNoPods(node, ["10.244.1.2"]);

  node.must([`${CNI_PATH}/flannelette`, "uninstall"]);
  expect(isCopyOf(earlierPlugin, "flannel")).toBe(true);
  expect(isCopyOf(`${UPSTREAM_PLUGINS}/portmap`, "portmap")).toBe(true);
});
