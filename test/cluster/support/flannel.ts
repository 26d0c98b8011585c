// The commands that put flannel on a cluster and switch its images, as docs/install.md gives them. Each returns when
// the rollout is over, except those for our own manifest and chart.
import { join, relative } from "node:path";
import { expect } from "vitest";
import { VERSION } from "../../../src/version.ts";
import { IMAGE_NAME } from "../../release/manifests.ts";
import { FLANNEL_CHART } from "../../release/stand-in-images.ts";
import { CHECKOUT } from "../../support/index.ts";
import { FLANNEL_NAMESPACE, type Cluster } from "./cluster.ts";
import { eventually, PATIENCE_SECONDS } from "./eventually.ts";
import { OUR_IMAGE } from "./images.ts";
import type { Worker } from "./worker.ts";

export const IN_NAMESPACE = `--namespace=${FLANNEL_NAMESPACE}`;

const DAEMONSET = "daemonset/kube-flannel-ds";
const RELEASE = ["flannel", FLANNEL_CHART, IN_NAMESPACE];
const OVERLAY = "/run/overlay";

/** Returns the options that give one of the images of flannel's chart. */
export function imageValues(value: string, image: string) {
  const [repository, tag] = image.split(":");
  return [`--set=${value}.repository=${repository}`, `--set=${value}.tag=${tag}`];
}

/** Unless a test names another, the stock DaemonSet runs our daemon beside upstream's plugins. */
const OUR_DAEMON = imageValues("flannel.image", OUR_IMAGE);

/** kustomize takes a directory only by a relative path. */
const fromOverlay = (directory: string) => relative(OVERLAY, join(CHECKOUT, directory));

function waitForRollout({ api }: Cluster, daemonSet: string) {
  api.kubectl("rollout", "status", IN_NAMESPACE, daemonSet, `--timeout=${PATIENCE_SECONDS}s`);
}

export function finishRollout(cluster: Cluster) {
  waitForRollout(cluster, DAEMONSET);
}

function applyOverlay({ api }: Cluster, kustomization: object) {
  const images = [{ name: "flannelette", newName: IMAGE_NAME, newTag: VERSION }];
  api.host.write(`${OVERLAY}/kustomization.yaml`, JSON.stringify({ ...kustomization, images }));
  api.kubectl("apply", "--kustomize", OVERLAY);
}

function applyManifestWith(cluster: Cluster, components: string[], values: string[] = []) {
  cluster.api.apply({ apiVersion: "v1", kind: "Namespace", metadata: { name: FLANNEL_NAMESPACE } });
  // The stock manifest is what the chart makes of its default values.
  const manifest = cluster.api.helm("template", ...RELEASE, ...OUR_DAEMON, ...values);
  cluster.api.host.write(`${OVERLAY}/kube-flannel.yml`, manifest);
  applyOverlay(cluster, {
    namespace: FLANNEL_NAMESPACE,
    resources: ["kube-flannel.yml"],
    components: components.map(fromOverlay),
  });
  finishRollout(cluster);
}

/** `values` are options for Helm. */
export function applyStockManifest(cluster: Cluster, ...values: string[]) {
  applyManifestWith(cluster, [], values);
}

export function applyOwnManifest({ api }: Cluster) {
  const script = `sed 's|image: flannelette$|image: ${OUR_IMAGE}|' "$1" >/run/flannelette.yaml`;
  api.host.sh(script, join(CHECKOUT, "deploy/manifest/flannelette.yaml"));
  api.kubectl("apply", "--filename=/run/flannelette.yaml");
}

export function installOwnChart(cluster: Cluster, ...values: string[]) {
  const release = ["flannelette", join(CHECKOUT, "deploy/chart"), IN_NAMESPACE, "--create-namespace"];
  cluster.api.helm("upgrade", "--install", ...release, `--set=image=${OUR_IMAGE}`, ...values);
}

export function deleteDaemonSet({ api }: Cluster) {
  api.kubectl("delete", IN_NAMESPACE, DAEMONSET, "--cascade=foreground", "--ignore-not-found");
}

export function applyComponent(cluster: Cluster) {
  applyManifestWith(cluster, ["deploy"]);
}

function nameOurImage({ api }: Cluster) {
  api.kubectl("set", "image", IN_NAMESPACE, DAEMONSET, `install-cni-plugin=${OUR_IMAGE}`);
}

export function setImage(cluster: Cluster) {
  nameOurImage(cluster);
  finishRollout(cluster);
}

export function setAllImages(cluster: Cluster) {
  const containers = ["install-cni-plugin", "install-cni", "kube-flannel"];
  cluster.api.kubectl("set", "image", IN_NAMESPACE, DAEMONSET, ...containers.map((name) => `${name}=${OUR_IMAGE}`));
  finishRollout(cluster);
}

function setUpdateStrategy({ api }: Cluster, type: string) {
  api.kubectl("patch", IN_NAMESPACE, DAEMONSET, "-p", JSON.stringify({ spec: { updateStrategy: { type } } }));
}

export async function startCanary(cluster: Cluster, node: Worker) {
  setUpdateStrategy(cluster, "OnDelete");
  nameOurImage(cluster);
  cluster.api.kubectl(
    "delete",
    "pod",
    IN_NAMESPACE,
    "-l",
    "app=flannel",
    `--field-selector=spec.nodeName=${node.name}`,
  );
  await eventually(() => expect(daemonOn(cluster, node, "flannel")?.status.phase).toBe("Running"));
}

export function finishCanary(cluster: Cluster) {
  setUpdateStrategy(cluster, "RollingUpdate");
  finishRollout(cluster);
}

export function undoRollout(cluster: Cluster) {
  cluster.api.kubectl("rollout", "undo", IN_NAMESPACE, DAEMONSET);
  finishRollout(cluster);
}

export function installStockChart(cluster: Cluster) {
  cluster.api.helm("install", ...RELEASE, "--create-namespace", ...OUR_DAEMON);
  finishRollout(cluster);
}

export function upgradeChart(cluster: Cluster, ...options: string[]) {
  cluster.api.helm("upgrade", ...RELEASE, "--reuse-values", ...options);
  finishRollout(cluster);
}

export function setChartValues(cluster: Cluster) {
  upgradeChart(cluster, ...imageValues("flannel.flannel_cni.image", OUR_IMAGE));
}

export function postRenderChart(cluster: Cluster) {
  cluster.api.helm("plugin", "install", join(CHECKOUT, "deploy/helm"));
  upgradeChart(cluster, "--post-renderer=flannelette", `--post-renderer-args=${OUR_IMAGE}`);
}

/** Goes back to the revision that `installStockChart` made. */
export function rollBackChart(cluster: Cluster, ...options: string[]) {
  cluster.api.helm("rollback", "flannel", "1", IN_NAMESPACE, ...options);
  finishRollout(cluster);
}

export function applyMetrics(cluster: Cluster) {
  applyOverlay(cluster, { resources: [fromOverlay("deploy/metrics")] });
  waitForRollout(cluster, "daemonset/flannelette-metrics");
}

/** The pod of one of these DaemonSets on a node. */
export function daemonOn({ api }: Cluster, node: Worker, app: "flannel" | "flannelette-metrics") {
  return api.get("pods", IN_NAMESPACE, `--selector=app=${app}`, `--field-selector=spec.nodeName=${node.name}`).items[0];
}

export function daemonLog(cluster: Cluster, node: Worker, container = "kube-flannel") {
  const { name } = daemonOn(cluster, node, "flannel").metadata;
  return cluster.api.kubectl("logs", IN_NAMESPACE, name, `--container=${container}`);
}

/** Until flannel's pod runs again, the kubelet tries to start the other pods on a node without subnet.env. */
export async function rebootNode(cluster: Cluster, node: Worker) {
  const flanneld = () => daemonOn(cluster, node, "flannel").status.containerStatuses[0];
  const { restartCount } = flanneld();
  await node.reboot();
  await eventually(() => expect(flanneld()).toSatisfy((now) => now.ready && now.restartCount > restartCount));
}
