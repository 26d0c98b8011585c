// The plugin that runs under the name flannel. It renders a config for its delegate, and runs that.
import { SavedConfigs } from "../../attachments/saved-configs/saved-configs.ts";
import { banner } from "../../cni/banner.ts";
import { type Call, type NetConf, withConf } from "../../cni/call.ts";
import { warn } from "../../cni/messages.ts";
import { previousResult } from "../../cni/result-parse.ts";
import { type Result, resultAfter } from "../../cni/result.ts";
import type { Plugin } from "../../cni/serve.ts";
import { asNotAvailable, bestEffort } from "../../cni/steps.ts";
import { forwardedConf, parseFlannelConfig, renderDelegate } from "../../config/flannel.ts";
import { loadSubnetEnv, subnetsOutsideNetworks } from "../../config/subnet-env.ts";
import { del, gc } from "./del.ts";
import { type BuiltInDelegates, delegateFor } from "./delegate.ts";

function add(call: Call, builtIn: BuiltInDelegates): Result {
  const config = parseFlannelConfig(call.conf);
  const previous = previousResult(call.conf);
  const env = loadSubnetEnv(config.subnetFile);
  for (const subnet of subnetsOutsideNetworks(env)) {
    const networks = env.networks.map((network) => network.text).join(", ");
    warn(
      `${config.subnetFile}: the subnet ${subnet.text} is outside the network ${networks}, so other nodes may not reach its pods`,
    );
  }
  const delegated = withConf(call, renderDelegate(call.conf, env));
  const saved = new SavedConfigs(config.dataDir, call.attachment);
  const result = delegateFor(builtIn, delegated.conf, saved).add(delegated);
  if (!saved.wasFirstSave) {
    bestEffort("update the saved config", () => saved.replace(call.attachment, delegated.conf));
  }
  return resultAfter(previous, result);
}

/** Checks the pod against the config that it was added with, since the node's may have changed. */
function check(call: Call, builtIn: BuiltInDelegates): void {
  const config = parseFlannelConfig(call.conf);
  const saved = new SavedConfigs(config.dataDir, call.attachment);
  const owner = call.attachment;
  const added: NetConf =
    saved.ownConfigs(owner).pop() ??
    saved.upstreamConfig(owner, []) ??
    renderDelegate(call.conf, loadSubnetEnv(config.subnetFile));
  delegateFor(builtIn, added, saved).check(withConf(call, forwardedConf(added, call.conf, ["prevResult"])));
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
    check: (call) => check(call, builtIn),
    gc: (call) => gc(call, builtIn),
    status: (call) => status(call, builtIn),
  };
}
