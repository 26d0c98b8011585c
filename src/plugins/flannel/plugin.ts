// The plugin that runs under the name flannel.
import { banner } from "../../cni/banner.ts";
import { type Call, type NetConf, withConf } from "../../cni/call.ts";
import type { Plugin } from "../../cni/serve.ts";
import { asNotAvailable } from "../../cni/steps.ts";
import { add } from "./add.ts";
import { forwarded, parseFlannelConfig, renderDelegate } from "../../config/flannel.ts";
import { del } from "./del.ts";
import { type BuiltInDelegates, delegateFor } from "./delegate.ts";
import { gc } from "./gc.ts";
import { SavedConfigs } from "../../attachments/saved-configs/saved-configs.ts";
import { loadSubnetEnv } from "../../config/subnet-env.ts";

/** Against the config that the pod was added with: the node's may have changed since. */
function check(call: Call, builtIn: BuiltInDelegates): void {
  const config = parseFlannelConfig(call.conf);
  const saved = new SavedConfigs(config.dataDir, call.attachment);
  const owner = call.attachment;
  const added: NetConf =
    saved.ownConfigs(owner).pop() ??
    saved.upstreamConfig(owner, []) ??
    renderDelegate(call.conf, loadSubnetEnv(config.subnetFile));
  delegateFor(builtIn, added, saved).check(withConf(call, forwarded(added, call.conf, ["prevResult"])));
}

function status(call: Call, builtIn: BuiltInDelegates): void {
  const config = parseFlannelConfig(call.conf);
  const env = asNotAvailable(() => loadSubnetEnv(config.subnetFile));
  const conf = renderDelegate(call.conf, env);
  delegateFor(builtIn, conf, new SavedConfigs(config.dataDir, undefined)).status(withConf(call, conf));
}

export function flannelPlugin(builtIn: BuiltInDelegates): Plugin {
  return {
    about: banner("flannel"),
    add: (call) => add(call, builtIn),
    del: (call) => del(call, builtIn),
    check: (call) => {
      check(call, builtIn);
    },
    gc: (call) => {
      gc(call, builtIn);
    },
    status: (call) => {
      status(call, builtIn);
    },
  };
}
