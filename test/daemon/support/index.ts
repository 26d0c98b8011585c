// The harness of the daemon's tests. A file starts with `const lan = useLan()`, and perhaps `useKubernetes(lan)`. A test
// adds nodes, and starts a daemon on each with what a store gives it:
//
//   const node = await kubernetes.addNode();
//   const daemon = startFlanneld(node, await kubernetes.inCluster(node), { config: VXLAN });
//   await daemon.ready();
export * from "./certificates.ts";
export * from "./cni.ts";
export * from "./etcd.ts";
export * from "./flanneld.ts";
export * from "./kubeconfig.ts";
export * from "./kubernetes.ts";
export * from "./lan.ts";
export * from "./nodes.ts";
export * from "./overlay.ts";
export * from "./scripted-api.ts";
export * from "./wire.ts";
