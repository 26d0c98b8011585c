// Opens the store that the options name.
import type { EventLoop } from "../../sys/event-loop.ts";
import { loadNetworkConfig } from "../net-conf.ts";
import type { Options } from "../options.ts";
import { EtcdStore } from "./etcd/etcd-store.ts";
import { FileStore } from "./file/file-store.ts";
import { KubernetesStore } from "./kubernetes/kubernetes-store.ts";
import type { Store } from "./store.ts";

export function openStore(loop: EventLoop, options: Options): Store {
  if (options.store === "etcd") return new EtcdStore(loop, options);
  const config = loadNetworkConfig(options.netConfigPath);
  if (options.store === "file") return new FileStore(loop, options, config);
  return new KubernetesStore(loop, options, config);
}
