// flannel's ADD: render the delegate's config, save it, and run the delegate.
import { type Call, withConf } from "../../cni/call.ts";
import { warn } from "../../cni/messages.ts";
import { previousResult } from "../../cni/result-parse.ts";
import { resultAfter, type Result } from "../../cni/result.ts";
import { bestEffort } from "../../cni/steps.ts";
import { parseFlannelConfig, renderDelegate } from "../../config/flannel.ts";
import { type BuiltInDelegates, delegateFor } from "./delegate.ts";
import { SavedConfigs } from "../../attachments/saved-configs/saved-configs.ts";
import { loadSubnetEnv, subnetsOutsideNetworks } from "../../config/subnet-env.ts";

export function add(call: Call, builtIn: BuiltInDelegates): Result {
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
    bestEffort("update the saved config", () => {
      saved.replace(call.attachment, delegated.conf);
    });
  }
  return resultAfter(previous, result);
}
