// Opens the store that the options name, with the saved state that stands in while it is away.
import type { EventLoop } from "../../sys/event-loop.ts";
import { loadNetworkConfig } from "../net-conf.ts";
import type { Options } from "../options.ts";
import { EtcdStore } from "./etcd/etcd-store.ts";
import { FileStore } from "./file/file-store.ts";
import { KubernetesStore } from "./kubernetes/kubernetes-store.ts";
import type { LiveStore } from "./live-store.ts";
import { SavedStore } from "./saved/saved-store.ts";
import type { Store } from "./store.ts";

function openLiveStore(loop: EventLoop, options: Options): LiveStore {
  if (options.store === "etcd") return new EtcdStore(loop, options);
  const config = loadNetworkConfig(options.netConfigPath);
  if (options.store === "file") return new FileStore(loop, options, config);
  return new KubernetesStore(loop, options, config);
}

export function openStore(loop: EventLoop, options: Options): Store {
  return new SavedStore(loop, options, openLiveStore(loop, options));
}
