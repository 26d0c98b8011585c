// Kubernetes Nodes as tests write them.
export const PREFIX = "flannel.alpha.coreos.com/";

/** Every kubelet sets this one. Upstream's flanneld panics on a Node with no annotation at all. */
const KUBELETS = { "volumes.kubernetes.io/controller-managed-attach-detach": "true" };

export function prefixed(annotations: Record<string, string | null>) {
  return Object.fromEntries(Object.entries(annotations).map(([name, value]) => [PREFIX + name, value]));
}

/** A Node with these podCIDRs, and these of flannel's annotations. */
export function nodeObject(name: string, podCIDRs: string[], annotations: Record<string, string> = {}): any {
  return {
    apiVersion: "v1",
    kind: "Node",
    metadata: { name, annotations: { ...KUBELETS, ...prefixed(annotations) } },
    spec: podCIDRs.length > 0 ? { podCIDR: podCIDRs[0], podCIDRs } : {},
  };
}

export function allocAnnotations(address: string) {
  return { "backend-data": "null", "backend-type": "", "kube-subnet-manager": "true", "public-ip": address };
}

export function vxlanAnnotations(address: string, mac: string) {
  return { ...allocAnnotations(address), "backend-type": "vxlan", "backend-data": `{"VNI":1,"VtepMAC":"${mac}"}` };
}

/** The announced Node "peer-N" of an alloc cluster, with no daemon behind it. Its subnet is 10.244.(100 + N).0/24. */
export function peerObject(number: number) {
  return nodeObject(`peer-${number}`, [`10.244.${100 + number}.0/24`], allocAnnotations(`172.31.0.${number}`));
}

/** A network with room for `crowdObject`s. */
export const CROWDED = { Network: "10.128.0.0/9", Backend: { Type: "alloc" } };

/** One of thousands of Nodes, of about 10 kB, most of it the names of images. */
export function crowdObject(number: number, backend: "alloc" | "vxlan" = "alloc") {
  const [high, low] = [number >> 8, number & 0xff];
  const address = `172.20.${high}.${low}`;
  const mac = `02:00:00:00:${[high, low].map((byte) => byte.toString(16).padStart(2, "0")).join(":")}`;
  const annotations = backend === "alloc" ? allocAnnotations(address) : vxlanAnnotations(address, mac);
  const node = nodeObject(`crowd-${number}`, [`10.${128 + high}.${low}.0/24`], annotations);
  const images = Array.from({ length: 45 }, (_, image) => ({
    names: [
      `registry.test/team/image-${image}@sha256:${"5e".repeat(32)}`,
      `registry.test/team/image-${image}:v1.${number}`,
    ],
    sizeBytes: 123_456_789,
  }));
  node.metadata.labels = Object.fromEntries(
    Array.from({ length: 12 }, (_, label) => [`example.test/label-${label}`, "yes"]),
  );
  node.status = { addresses: [{ type: "InternalIP", address }], images };
  return node;
}
